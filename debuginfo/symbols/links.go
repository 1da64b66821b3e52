package symbols

import (
	"debug/elf"
	"errors"
	"math/bits"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/decode/unwind"
)

// followLinks unwinds a stack of ARM or arm64, where calls leave the return address in a register.
func (t *Backtrace) followLinks(frame *unwind.Frame) {
	frame.Signature = t.space.SignatureBits(frame.ABI)
	if frame.LacksMode {
		frame.Thumb = t.space.isThumb(frame.PC())
	}
	for called, guessed := false, false; len(t.steps) < maxFrames; {
		text, at := t.space.textAt(frame, called)
		if guessed && called && (text == nil || !text.IsReturnAddress(at)) {
			return
		}
		var row *unwind.Row
		if text != nil {
			row = text.RowAt(at)
		} else if frame.ABI.Machine == elf.EM_AARCH64 {
			row = unwind.FrameRecordRow(frame.ABI)
		}
		isSignal := row != nil && row.Signal
		t.steps = append(t.steps, step{pc: frame.PC(), called: called && !isSignal, signal: isSignal, guessed: guessed})
		if row == nil {
			return
		}
		if err := row.Step(frame); err != nil {
			t.complete = errors.Is(err, unwind.ErrOutermost)
			return
		}
		called, guessed = !isSignal, guessed || row.Guess
	}
}

// SignatureBits returns those of a return address that pointer authentication may use. They lie
// above the highest address that the kernel can map, and so above any that it has.
func (s *Space) SignatureBits(abi *arch.ABI) uint64 {
	if !unwind.HasLinkRegister(abi) {
		return 0
	}
	return ^uint64(0) << bits.Len64(uint64(s.top-1))
}

// isThumb is for a perf sample, which does not say. Outside files it takes alignment for the only evidence.
func (s *Space) isThumb(pc arch.Addr) bool {
	image, known := s.ImageAt(pc)
	if !known {
		return pc%4 != 0
	}
	thumb, _ := image.IsThumb(pc - image.Bias)
	return thumb
}

// textAt returns the code that a frame is in, or nil, and where in that.
func (s *Space) textAt(frame *unwind.Frame, called bool) (*unwind.Text, unwind.Point) {
	at := unwind.Point{PC: frame.PC(), Thumb: frame.Thumb, Called: called}
	if image, known := s.ImageAt(at.PC); known && image.ABI == frame.ABI {
		at.PC -= image.Bias
		return image.text(), at
	}
	for _, page := range s.pages {
		if arch.Span(page.start, uint64(len(page.code))).Contains(at.PC) {
			if page.text == nil {
				page.text = unwind.NewText(page, unwind.NewTable(frame.ABI))
			}
			return page.text, at
		}
	}
	return nil, at
}

func (f *File) readText() *unwind.Text {
	text := unwind.NewText(f, f.frames())
	text.Entry = arch.Addr(f.elf.Entry)
	if plt := f.elf.Section(".plt"); plt != nil {
		text.Stubs = arch.Span(arch.Addr(plt.Addr), plt.Size)
	}
	for _, p := range f.elf.Progs {
		if p.Type == elf.PT_ARM_EXIDX && f.ABI.Machine == elf.EM_ARM {
			text.Index.Range = arch.Span(arch.Addr(p.Vaddr), p.Filesz)
			text.Index.Word = func(addr arch.Addr) uint32 { return uint32(f.initialWord(addr)) }
		}
	}
	return text
}

// FunctionStart returns that of the function which holds an address, or 0. Labels, and pieces that are jumped to, do not count.
func (st *symbolTable) FunctionStart(addr arch.Addr) arch.Addr {
	if symbol := st.FunctionAt(addr); symbol != nil && symbol.Len() > 0 && !pieceSuffix.MatchString(symbol.Name) {
		return symbol.Start
	}
	return 0
}

// kernelPage is a copy of the signal trampolines or the helpers that 32-bit ARM programs are given.
type kernelPage struct {
	start arch.Addr
	code  []byte
	text  *unwind.Text
}

func readKernelPage(r arch.Range, memory arch.Memory) *kernelPage {
	page := &kernelPage{start: r.Start, code: make([]byte, r.Len())}
	if memory.Read(r.Start, page.code) != nil {
		page.code = nil
	}
	return page
}

func (p *kernelPage) Around(arch.Addr, uint64) (arch.Addr, []byte) { return p.start, p.code }
func (p *kernelPage) FunctionStart(arch.Addr) arch.Addr            { return 0 }
