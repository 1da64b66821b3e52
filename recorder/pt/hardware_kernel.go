//go:build amd64

package pt

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/decode/kcore"
)

// kernelText is a copy of the running kernel's code, and of its names.
type kernelText struct {
	mappings []Mapping
	kallsyms []byte
}

func (h host) copyKernel() (*kernelText, error) {
	kallsyms, _ := fs.ReadFile(h.root, "proc/kallsyms")
	runs := kcore.ParseSymbols(kallsyms).Text()
	if len(runs) == 0 {
		return nil, errors.New("--pt-kernel needs the addresses in /proc/kallsyms: run as root, with kernel.kptr_restrict at most 1")
	}
	file, err := h.root.Open("proc/kcore")
	if err != nil {
		return nil, fmt.Errorf("--pt-kernel needs /proc/kcore, and so root and a kernel with CONFIG_PROC_KCORE that is not locked down: %w", err)
	}
	defer func() { _ = file.Close() }()
	core, err := kcore.New(file.(io.ReaderAt))
	if err != nil {
		return nil, fmt.Errorf("/proc/kcore: %w", err)
	}
	text := &kernelText{kallsyms: kallsyms}
	for _, run := range runs {
		code := make([]byte, run.Len())
		if n, _ := core.ReadCode(run.Start, code); n > 0 { // what is missing becomes a gap
			run.End = run.Start + arch.Addr(n)
			text.mappings = append(text.mappings, Mapping{Range: run.Range, Path: "[" + cmp.Or(run.Module, "kernel.kallsyms") + "]", Code: code[:n]})
		}
	}
	return text, nil
}
