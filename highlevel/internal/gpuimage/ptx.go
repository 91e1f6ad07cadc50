package gpuimage

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
)

// ParamKind is what PTX says of a parameter's type.
type ParamKind uint8

// The kinds. An integer may be a pointer.
const (
	Unknown ParamKind = iota
	Integer
	Float
)

// Kernel is what PTX says of a kernel, and the driver does not.
type Kernel struct {
	Params []ParamKind
	// SyncsGrid says that it calls grid.sync(), which traps unless the launch is cooperative.
	SyncsGrid bool
	// MaySkipSync says that it has a way around all those calls, other than a loop that runs no times.
	MaySkipSync bool
}

var (
	versionLine = regexp.MustCompile(`(?m)^\s*\.version\s+(\d{1,3}\.\d{1,3})`)
	// header matches the start of a function: whether it is a kernel, its name and its parameters.
	header     = regexp.MustCompile(`^\.(entry|func)\s*(?:\([^)]*\)\s*)?([\w$%]+)\s*(?:\(([^)]*)\))?[^{;]*\{`)
	scalarType = regexp.MustCompile(`\.([usf])(8|16|32|64)\b`)
)

// PTXVersion returns the version that PTX text declares, or "".
func PTXVersion(image []byte) string {
	if match := versionLine.FindSubmatch(image); match != nil {
		return string(match[1])
	}
	return ""
}

// ForDriver returns PTX text that declares no later version than a driver knows. The driver's
// version is 1000*major + 10*minor. CUDA 12.4 came with PTX 8.4 and 13.0 with 9.0; 12.6 had none of its own.
func ForDriver(ptx []byte, driver int) []byte {
	major, minor := driver/1000-4, driver%1000/10
	if major == 8 && minor > 5 {
		minor--
	}
	var hasMajor, hasMinor int
	at := versionLine.FindSubmatchIndex(ptx)
	if _, err := fmt.Sscanf(PTXVersion(ptx), "%d.%d", &hasMajor, &hasMinor); err != nil || hasMajor < major || hasMajor == major && hasMinor <= minor {
		return ptx
	}
	return slices.Concat(ptx[:at[2]], fmt.Appendf(nil, "%d.%d", major, minor), ptx[at[3]:])
}

// Kernels describes the kernels in PTX, by name. It leaves out what it does not understand.
func Kernels(ptx string) map[string]Kernel {
	kernels, bodies := map[string]Kernel{}, map[string]string{}
	for rest := withoutComments(ptx); ; {
		start := nextFunction(rest)
		if start < 0 {
			break
		}
		rest = rest[start:]
		end := strings.IndexAny(rest, "{;") + 1
		if end == 0 {
			break
		}
		match := header.FindStringSubmatch(rest[:end])
		if rest = rest[end:]; match == nil { // a declaration
			continue
		}
		length := bodyLength(rest)
		bodies[match[2]], rest = rest[:length], rest[length:]
		if match[1] == "entry" {
			kernels[strings.Clone(match[2])] = Kernel{Params: paramKinds(match[3])}
		}
	}
	if strings.Contains(ptx, workspaceRegister) {
		calls := newCallGraph(bodies)
		for name, k := range kernels {
			k.SyncsGrid = calls.syncsGrid(name)
			k.MaySkipSync = k.SyncsGrid && jumpsOverSync(bodies[name])
			kernels[name] = k
		}
	}
	return kernels
}

// withoutComments also drops strings, which may hold anything.
func withoutComments(ptx string) string {
	var text strings.Builder
	for {
		i := strings.IndexAny(ptx, `/"`)
		if i < 0 {
			return text.String() + ptx
		}
		text.WriteString(ptx[:i])
		text.WriteByte(' ')
		switch ptx = ptx[i:]; {
		case strings.HasPrefix(ptx, "//"):
			_, ptx, _ = strings.Cut(ptx, "\n")
		case strings.HasPrefix(ptx, "/*"):
			_, ptx, _ = strings.Cut(ptx[2:], "*/")
		case ptx[0] == '"':
			_, ptx, _ = strings.Cut(ptx[1:], `"`)
		default:
			ptx = ptx[1:]
		}
	}
}

func nextFunction(text string) int {
	for i := range len(text) {
		if text[i] == '.' && (strings.HasPrefix(text[i:], ".entry") || strings.HasPrefix(text[i:], ".func")) {
			return i
		}
	}
	return -1
}

// bodyLength returns how far it is to the brace that closes the one before text.
func bodyLength(text string) int {
	depth := 1
	for i := range len(text) {
		switch text[i] {
		case '{':
			depth++
		case '}':
			if depth--; depth == 0 {
				return i
			}
		}
	}
	return len(text)
}

func paramKinds(list string) (kinds []ParamKind) {
	for param := range strings.SplitSeq(list, ",") {
		switch match := scalarType.FindStringSubmatch(param); {
		case strings.TrimSpace(param) == "":
		case match == nil || strings.Contains(param, "["):
			kinds = append(kinds, Unknown)
		case match[1] == "f":
			kinds = append(kinds, Float)
		default:
			kinds = append(kinds, Integer)
		}
	}
	return kinds
}
