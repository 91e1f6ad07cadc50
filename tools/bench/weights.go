//go:build cgo && linux

package main

import (
	"bufio"
	"cmp"
	"context"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"slices"
	"time"

	"github.com/cubind/cubind"
	"github.com/cubind/cubind/highlevel"
	"github.com/cubind/cubind/highlevel/safetensors"
)

// The generated Llama has 300 tensors, and 2.0 GB of bfloat16.
const (
	layers, hidden, inner, heads, keyHeads, vocabulary = 33, 1536, 4608, 12, 4, 32000
	promptTokens, newTokens                            = 3, 100
)

type tensor struct {
	name  string
	shape []int
}

func (t tensor) size() int { return 2 * t.shape[0] * slices.Concat(t.shape, []int{1})[1] }

func llamaTensors() []tensor {
	const keys = hidden / heads * keyHeads
	all := []tensor{{"model.embed_tokens.weight", []int{vocabulary, hidden}}, {"model.norm.weight", []int{hidden}}, {"lm_head.weight", []int{vocabulary, hidden}}}
	for layer := range layers {
		for _, t := range []tensor{
			{"input_layernorm", []int{hidden}}, {"self_attn.q_proj", []int{hidden, hidden}}, {"self_attn.k_proj", []int{keys, hidden}},
			{"self_attn.v_proj", []int{keys, hidden}}, {"self_attn.o_proj", []int{hidden, hidden}}, {"post_attention_layernorm", []int{hidden}},
			{"mlp.gate_proj", []int{inner, hidden}}, {"mlp.up_proj", []int{inner, hidden}}, {"mlp.down_proj", []int{hidden, inner}},
		} {
			all = append(all, tensor{fmt.Sprintf("model.layers.%d.%s.weight", layer, t.name), t.shape})
		}
	}
	return all
}

// inTenths returns ten times as many tensors, of a tenth the size. Few of those sizes are aligned.
func inTenths(tensors []tensor) (all []tensor) {
	for _, t := range tensors {
		for i := range 10 {
			all = append(all, tensor{fmt.Sprint(t.name, ".", i), []int{t.size() / 2 / 10}})
		}
	}
	return all
}

// writeCheckpoint fills each tensor with the start of values, as often as it takes. It returns their size.
func writeCheckpoint(path string, tensors []tensor, values []byte) (size int, err error) {
	entries := map[string]any{"__metadata__": map[string]string{"format": "pt"}}
	for _, t := range tensors {
		entries[t.name] = map[string]any{"dtype": "BF16", "shape": t.shape, "data_offsets": []int{size, size + t.size()}}
		size += t.size()
	}
	header, _ := json.Marshal(entries) // it cannot fail
	header = append(header, "        "[:-len(header)&7]...)
	file, err := os.Create(path)
	if err != nil {
		return 0, err
	}
	out := bufio.NewWriter(file) // it keeps the first error
	_, _ = out.Write(append(binary.LittleEndian.AppendUint64(nil, uint64(len(header))), header...))
	for _, t := range tensors {
		for left := t.size(); left > 0; left -= len(values) {
			_, _ = out.Write(values[:min(left, len(values))])
		}
	}
	return size, errors.Join(out.Flush(), file.Sync(), file.Close())
}

func weightRows(ctx context.Context, t *table, dev *highlevel.Device, py *python) error {
	const loadName, tenthsName, tokensName = "load a checkpoint of 2 GB in 300 tensors", "load that checkpoint in 3,000 tensors", "each token from that checkpoint, one sequence"
	if !slices.ContainsFunc([]string{loadName, tenthsName, tokensName}, t.only.MatchString) {
		return nil
	}
	dir, err := os.MkdirTemp("", "cubind-bench-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir) //nolint:errcheck // it was only staged
	var values []byte
	for range 5_000_011 {
		values = binary.LittleEndian.AppendUint16(values, cubind.NewBFloat16(0.02*rand.NormFloat64()).Bits())
	}
	size, err := writeCheckpoint(dir+"/model.safetensors", llamaTensors(), values)
	_, tenthsErr := writeCheckpoint(dir+"/tenths", inTenths(llamaTensors()), values)
	config := fmt.Sprintf(`{"model_type": "llama", "vocab_size": %d, "hidden_size": %d, "intermediate_size": %d, "num_hidden_layers": %d,
		"num_attention_heads": %d, "num_key_value_heads": %d, "dtype": "bfloat16"}`, vocabulary, hidden, inner, layers, heads, keyHeads)
	if err := errors.Join(err, tenthsErr, os.WriteFile(dir+"/config.json", []byte(config), 0o600)); err != nil {
		return err
	}

	// Only the load is timed, with its allocation. What it loaded is checked and freed afterwards.
	var loaded *safetensors.Weights
	load := func(name, path string) contender {
		return contender{name: name, run: func(int) (err error) {
			loaded, err = safetensors.Load(ctx, dev, path, safetensors.Options{})
			return err
		}}
	}
	var empty *highlevel.Buffer[byte]
	allocation := contender{name: "its allocation alone", copiesNothing: true, run: func(int) (err error) {
		empty, err = highlevel.Alloc[byte](dev, size)
		return err
	}}
	settle := func() error {
		if loaded == nil {
			return empty.Close()
		}
		view, err := loaded.Bytes(slices.Max(loaded.Names()))
		got := make([]byte, view.Len())
		if err = cmp.Or(err, view.Download(ctx, got)); err == nil && !slices.Equal(got, values[:len(got)]) {
			err = errors.New("a tensor has the wrong bytes")
		}
		err, loaded = errors.Join(err, loaded.Close()), nil
		return err
	}
	if library := py.contenders("load and wait", dir+"/model.safetensors"); len(library) > 0 {
		err = t.add(row{name: loadName, n: 1, bytes: size, minSpeed: 10, rounds: 7, settle: settle, cubind: load("", dir), baseline: library[0], others: []contender{allocation}})
	}
	err = errors.Join(err, t.add(row{name: tenthsName, n: 1, bytes: size, maxCost: 1.2, settle: settle, cubind: load("", dir+"/tenths"), baseline: load("300 tensors", dir)}))
	if library := py.contenders("generate", []any{dir, promptTokens, newTokens}); len(library) > 0 {
		err = errors.Join(err, t.add(row{name: tokensName, n: 1, each: newTokens, minSpeed: 3, rounds: 3, baseline: library[0], cubind: contender{
			self: func(int) (float64, error) { return timeLlama(ctx, dir) },
		}}))
	}
	return err
}

// timeLlama returns the time that examples/llama takes for its prompt and its new tokens, by its own report.
func timeLlama(ctx context.Context, dir string) (seconds float64, err error) {
	command := []string{"go", "run", "./examples/llama"}
	if built := os.Getenv("CUBIND_BENCH_LLAMA"); built != "" {
		command = []string{built}
	}
	ctx, cancel := context.WithTimeout(ctx, 2*time.Minute)
	defer cancel()
	out, err := exec.CommandContext(ctx, command[0], append(command[1:], "-model", dir, "-steps", fmt.Sprint(newTokens))...).CombinedOutput()
	if err == nil {
		_, err = fmt.Sscanf(string(out), "the prompt and %d steps took %f seconds", new(int), &seconds)
	}
	if err != nil {
		return 0, fmt.Errorf("%w: %s", err, out)
	}
	return seconds, nil
}
