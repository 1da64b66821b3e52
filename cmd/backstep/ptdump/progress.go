package ptdump

import (
	"github.com/backstep-dev/backstep/decode/perfdata"
	"github.com/backstep-dev/backstep/linux/progress"
)

// byteProgress is a bar on a terminal that the output is not scrolling through.
type byteProgress struct {
	bar           *progress.Bar
	done, perByte float64 // shares of the whole
}

// newProgress returns nil, which shows nothing, if there is no such terminal.
func newProgress(options *Options) *byteProgress {
	if !progress.IsTerminal(options.Messages) || progress.IsTerminal(options.Out) {
		return nil
	}
	return &byteProgress{bar: progress.New(options.Messages, "decoding")}
}

// begin says that the packets of a file, which come next, are a share of all the work.
func (p *byteProgress) begin(file *perfdata.File, share float64) {
	total := 0
	for _, piece := range piecesOf(file) {
		total += len(piece)
	}
	if p != nil {
		p.perByte = share / float64(max(total, 1))
	}
}

func (p *byteProgress) add(bytes int) {
	if p != nil {
		p.done += float64(bytes) * p.perByte
		p.bar.Show(p.done)
	}
}

func (p *byteProgress) end() {
	if p != nil {
		p.bar.Erase()
	}
}
