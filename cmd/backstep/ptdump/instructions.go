package ptdump

import (
	"fmt"
	"runtime"
	"sync"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/arch/amd64"
	"github.com/backstep-dev/backstep/decode/perfdata"
	"github.com/backstep-dev/backstep/decode/printable"
	"github.com/backstep-dev/backstep/decode/pt"
)

// instructionList is the view --instructions.
type instructionList struct{ out *output }

// A listing is the text of one segment, in parts that are mostly shared.
type listing struct {
	parts []string
	gaps  []error
}

func (instructionList) finish() error { return nil }

func (v instructionList) show(t *trace) error {
	const maxWorkers = 4 // more would only wait for the output
	var texts blockTexts
	return v.out.eachPiece(t.Streams, func(stream *perfdata.Stream, piece []byte) error {
		list := func(decoder *pt.Decoder) listing { return listSegment(t, stream, decoder, &texts) }
		for segment, l := range pt.Parallel(piece, streamCode{t, stream}, t.Config, min(runtime.GOMAXPROCS(0), maxWorkers), list) {
			for _, part := range l.parts {
				if _, err := v.out.WriteString(part); err != nil {
					return err
				}
			}
			v.out.addGaps(l.gaps...)
			v.out.progress.add(segment.End - segment.Start)
		}
		return nil
	})
}

func listSegment(t *trace, stream *perfdata.Stream, decoder *pt.Decoder, texts *blockTexts) (l listing) {
	threads, tid := newThreadTracker(t, stream), perfdata.ID(perfdata.Any)
	seen := map[*pt.Block]string{} // in front of texts, which is slower
	for step := range decoder.Steps() {
		if stream.CPU != perfdata.Any {
			if thread := threads.threadOf(step); thread.TID != tid {
				tid = thread.TID
				l.parts = append(l.parts, fmt.Sprintf("# thread %d\n", tid))
			}
		}
		switch e := step.Event; {
		case e == nil:
			text := seen[step.Block]
			if text == "" {
				text = texts.of(step.Block)
				seen[step.Block] = text
			}
			l.parts = append(l.parts, text)
		case e.Kind == pt.Gap:
			l.gaps = append(l.gaps, e.Err)
			fallthrough
		case e.Kind != pt.Synced:
			l.parts = append(l.parts, fmt.Sprintf("# %v %s\n", t.time(e.TSC), printable.Escape(e.String())))
		}
	}
	return l
}

// blockTexts disassembles each block once, though every decoder has its own copy of it.
type blockTexts struct{ sync.Map }

func (texts *blockTexts) of(b *pt.Block) string {
	key := [...]any{b.Image, b.Start, b.End, b.Mode}
	text, known := texts.Load(key)
	if !known {
		text, _ = texts.LoadOrStore(key, blockText(b))
	}
	return text.(string)
}

func blockText(b *pt.Block) string {
	im := b.Image.(*image)
	code := make([]byte, b.End-b.Start)
	for have, n := 0, 1; have < len(code) && n > 0; have += n {
		n, _ = im.ReadCode(b.Start+arch.Addr(have), code[have:]) // the decoder has read it already
	}
	var text []byte
	for addr := range b.Addrs() {
		text = fmt.Appendf(text, "%#x  %-32s  %s\n", uint64(addr), printable.Escape(im.place(addr).String()), amd64.Disassemble(code[addr-b.Start:], b.Mode, addr))
	}
	return string(text)
}
