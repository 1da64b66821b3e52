// Package progress draws a progress bar on a terminal.
package progress

import (
	"fmt"
	"os"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// Period is how long work goes on before a bar appears, and between its updates.
const Period = 200 * time.Millisecond

// Bar is a line at the end of a terminal's text. A nil one shows nothing.
type Bar struct {
	Terminal *os.File
	Label    string
	due      time.Time
	shown    bool
}

// IsTerminal reports whether out is a file that is a terminal.
func IsTerminal(out any) bool {
	file, ok := out.(*os.File)
	if !ok {
		return false
	}
	_, err := unix.IoctlGetTermios(int(file.Fd()), unix.TCGETS)
	return err == nil
}

// New returns nil unless out is a terminal.
func New(out *os.File, label string) *Bar {
	if !IsTerminal(out) {
		return nil
	}
	return &Bar{Terminal: out, Label: label, due: time.Now().Add(Period)}
}

// Show draws the bar, if that is due, with a share from 0 to 1 filled.
func (b *Bar) Show(share float64) {
	const width = 40
	if b == nil || time.Now().Before(b.due) {
		return
	}
	share = min(share, 1)
	b.due, b.shown = time.Now().Add(Period), true
	_, _ = fmt.Fprintf(b.Terminal, "\r%s [%-*s] %3d%%", b.Label, width, strings.Repeat("=", int(width*share)), int(100*share))
}

// Erase clears the line, for other text. Show draws the bar again.
func (b *Bar) Erase() {
	if b != nil && b.shown {
		b.shown = false
		_, _ = b.Terminal.WriteString("\r\x1b[K")
	}
}
