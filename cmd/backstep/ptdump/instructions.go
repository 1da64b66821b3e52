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
	"github.com/backstep-dev/backstep/decode/x86"
)

// A listing is the text of one segment, in parts that are mostly shared.
type listing struct {
	parts []string
	gaps  gaps
}

// A blockKey is the same for equal blocks of different decoders.
type blockKey struct {
	image      pt.Image
	start, end arch.Addr
	mode       x86.Mode
}

func keyOf(b *pt.Block) blockKey { return blockKey{b.Image, b.Start, b.End, b.Mode} }

func (d *dump) instructions() error {
	const maxWorkers = 4 // more would only wait for the output
	var texts sync.Map
	return d.eachPiece(func(stream *perfdata.Stream, piece []byte) error {
		list := func(decoder *pt.Decoder) listing { return d.list(decoder, stream, &texts) }
		for segment, l := range pt.Parallel(piece, streamCode{d.machine, stream}, d.Config, min(runtime.GOMAXPROCS(0), maxWorkers), list) {
			for _, part := range l.parts {
				if _, err := d.out.WriteString(part); err != nil {
					return err
				}
			}
			d.gaps.add(l.gaps.count, l.gaps.first)
			d.progress.add(segment.End - segment.Start)
		}
		return nil
	})
}

func (d *dump) list(decoder *pt.Decoder, stream *perfdata.Stream, texts *sync.Map) (l listing) {
	tid, until := perfdata.ID(perfdata.Any), uint64(0)
	seen := map[*pt.Block]string{}
	for step := range decoder.Steps() {
		if stream.CPU != perfdata.Any && step.TSC >= until {
			var thread perfdata.Stamp
			if thread, until = d.machine.running(stream, step.TSC); thread.TID != tid {
				tid, l.parts = thread.TID, append(l.parts, fmt.Sprintf("# thread %d\n", thread.TID))
			}
		}
		switch e := step.Event; {
		case e == nil:
			text, known := seen[step.Block]
			if !known {
				shared, known := texts.Load(keyOf(step.Block))
				if !known {
					shared, _ = texts.LoadOrStore(keyOf(step.Block), blockText(step.Block))
				}
				text = shared.(string)
				seen[step.Block] = text
			}
			l.parts = append(l.parts, text)
		case e.Kind == pt.Gap:
			l.gaps.add(1, e.Err)
			fallthrough
		case e.Kind != pt.Synced:
			l.parts = append(l.parts, fmt.Sprintf("# %v %s\n", d.time(e.TSC), printable.Escape(e.String())))
		}
	}
	return l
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
