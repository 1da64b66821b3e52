package ptdump

import (
	"fmt"
	"os"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/backstep-dev/backstep/decode/perfdata"
)

// progress is a bar on a terminal that the output is not scrolling through. A nil one shows nothing.
type progress struct {
	terminal      *os.File
	done, perByte float64 // shares of the whole
	due           time.Time
	shown         bool
}

const progressPeriod = 200 * time.Millisecond

func isTerminal(out any) bool {
	file, ok := out.(*os.File)
	if !ok {
		return false
	}
	_, err := unix.IoctlGetTermios(int(file.Fd()), unix.TCGETS)
	return err == nil
}

func newProgress(options *Options) *progress {
	if !isTerminal(options.Messages) || isTerminal(options.Out) {
		return nil
	}
	return &progress{terminal: options.Messages, due: time.Now().Add(progressPeriod)}
}

// begin says that the packets of a file, which come next, are a share of all the work.
func (p *progress) begin(file *perfdata.File, share float64) {
	total := 0
	for _, piece := range piecesOf(file) {
		total += len(piece)
	}
	if p != nil {
		p.perByte = share / float64(max(total, 1))
	}
}

func (p *progress) add(bytes int) {
	const width = 40
	if p == nil {
		return
	}
	p.done = min(p.done+float64(bytes)*p.perByte, 1)
	if time.Now().After(p.due) {
		p.due, p.shown = time.Now().Add(progressPeriod), true
		_, _ = fmt.Fprintf(p.terminal, "\rdecoding [%-*s] %3d%%", width, strings.Repeat("=", int(width*p.done)), int(100*p.done))
	}
}

func (p *progress) end() {
	if p != nil && p.shown {
		_, _ = p.terminal.WriteString("\r\x1b[K")
	}
}
