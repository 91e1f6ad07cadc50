package loader

import (
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
)

// candidates lists the sonames, for the system loader, and then the files in
// the usual places. A relative folder would depend on the working directory,
// and is left out.
func (s *spec) candidates(getenv func(string) string) []string {
	names := slices.Clone(s.sonames)
	for _, folder := range s.folders(getenv) {
		for _, soname := range s.sonames {
			if path := filepath.Join(folder, soname); filepath.IsAbs(path) && !slices.Contains(names, path) {
				names = append(names, path)
			}
		}
	}
	return names
}

func driverFolders(func(string) string) []string {
	multiarch := map[string]string{"amd64": "x86_64-linux-gnu", "arm64": "aarch64-linux-gnu"}[runtime.GOARCH]
	return []string{
		"/usr/lib/wsl/lib",
		"/usr/local/nvidia/lib64",
		"/usr/local/nvidia/lib",
		"/run/nvidia/driver/usr/lib/" + multiarch,
		"/run/opengl-driver/lib",
		"/usr/lib/" + multiarch,
		"/usr/lib64",
	}
}

func toolkitFolders(getenv func(string) string) []string {
	target := map[string]string{"amd64": "x86_64-linux", "arm64": "sbsa-linux"}[runtime.GOARCH]
	var folders []string
	for _, root := range []string{getenv("CUDA_HOME"), getenv("CUDA_PATH"), getenv("CONDA_PREFIX"), "/usr/local/cuda"} {
		if root != "" {
			folders = append(folders, root+"/lib64", root+"/lib", root+"/targets/"+target+"/lib")
		}
	}
	for _, root := range []string{getenv("VIRTUAL_ENV"), getenv("CONDA_PREFIX")} {
		if filepath.IsAbs(root) {
			folders = append(folders, wheelFolders(root)...)
		}
	}
	return folders
}

// wheelFolders lists where pip puts NVIDIA's libraries in a Python environment.
func wheelFolders(root string) []string {
	var folders []string
	entries, _ := os.ReadDir(filepath.Join(root, "lib")) // no folder, no wheels
	for _, entry := range entries {
		if strings.HasPrefix(entry.Name(), "python3") {
			for _, wheel := range []string{"cu13", "cuda_runtime", "cuda_nvrtc"} {
				folders = append(folders, filepath.Join(root, "lib", entry.Name(), "site-packages/nvidia", wheel, "lib"))
			}
		}
	}
	return folders
}
