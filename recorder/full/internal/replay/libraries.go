//go:build amd64

package replay

import (
	"github.com/backstep-dev/backstep/inferior"
	"github.com/backstep-dev/backstep/recorder"
	"github.com/backstep-dev/backstep/recorder/full/internal/cpu"
	"github.com/backstep-dev/backstep/recorder/full/internal/space"
)

// libraryHits lets the first of a run of hits of the LibraryBreakpoint stand for all.
type libraryHits struct{ begun bool }

// merge is given each hit in order, and reports whether an earlier one stands for it. One just
// before the origin is kept, since gdb may be stepping back through the loader's own function.
// A hit with an unknown library stands for no other: gdb must first drop the one that has taken its name and place.
func (l *libraryHits) merge(c *scanner, at recorder.Position, stop *inferior.Stop) bool {
	begun := l.begun
	isLoad := c.loaded != nil && at.PC == c.client.Settings.LibraryBreakpoint && stop.Reason == inferior.HitBreakpoint
	l.begun = isLoad && !c.session.Space.Any(cpu.Everything, c.isUnknownLibrary)
	return begun && l.begun && at.Tick < c.origin.Tick
}

// isUnknownLibrary reports whether a mapping is code that has been unloaded by the origin. The client may have breakpoints to set there.
func (c *scanner) isUnknownLibrary(m space.Mapping) bool {
	if !m.Executable() || m.File == space.NoFile {
		return false
	}
	later, _ := c.loaded.At(m.Start)
	return later.File != m.File || later.Range != m.Range
}
