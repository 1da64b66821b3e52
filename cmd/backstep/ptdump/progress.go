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
	terminal    *os.File
	done, total int
	due         time.Time
	shown       bool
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

func newProgress(options *Options, file *perfdata.File) *progress {
	if !isTerminal(options.Messages) || isTerminal(options.Out) {
		return nil
	}
	p := &progress{terminal: options.Messages, due: time.Now().Add(progressPeriod)}
	for _, piece := range piecesOf(file) {
		p.total += len(piece)
	}
	return p
}

func (p *progress) add(bytes int) {
	const width = 40
	if p == nil {
		return
	}
	p.done = min(p.done+bytes, p.total)
	if time.Now().After(p.due) {
		p.due, p.shown = time.Now().Add(progressPeriod), true
		_, _ = fmt.Fprintf(p.terminal, "\rdecoding [%-*s] %3d%%", width, strings.Repeat("=", width*p.done/p.total), 100*p.done/p.total)
	}
}

func (p *progress) end() {
	if p != nil && p.shown {
		_, _ = p.terminal.WriteString("\r\x1b[K")
	}
}
