//go:build amd64

package history

import (
	"errors"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/arch/amd64"
	"github.com/backstep-dev/backstep/ptrace"
	"github.com/backstep-dev/backstep/recorder/full/internal/digest"
	"github.com/backstep-dev/backstep/recorder/full/internal/pages"
)

// Digest sums up a checkpoint that was taken of the live process, for a replay that has left some pages untouched.
func (c *Checkpoint) Digest(replay Untouched) (*digest.Digest, error) {
	d := &digest.Digest{Skipped: c.Untouched.Common(replay), Original: c.page}
	d.Skip(c.Unsettled...)
	for _, t := range c.Threads {
		if t.Vectors != nil && t.Vectors.ExtraRegisters != nil {
			d.AddThread(t.ID, t.Vectors.ExtraRegisters)
		}
	}
	var saved []arch.Range
	for addr := range c.Pages {
		if m, mapped := c.Mappings.At(addr); mapped && digest.Covers(m) {
			saved = append(saved, arch.Span(addr, amd64.PageSize))
		}
	}
	for _, r := range pages.Join(saved).Without(d.Skipped) {
		for addr := r.Start; addr < r.End; addr += amd64.PageSize {
			d.AddPage(addr, c.Pages[addr][:])
		}
	}
	if c.Image {
		return d, nil
	}
	err := c.addClonePages(d, pages.Join(saved))
	if _, dead := c.Clone.TID.Registers(); dead != nil { // then pages may have been missing
		c.Clone.Kill()
		return nil, errors.Join(ErrCloneKilled, dead)
	}
	return d, err
}

// page returns what one held, or nil.
func (c *Checkpoint) page(addr arch.Addr) []byte {
	if saved := c.Pages[addr]; saved != nil {
		return saved[:]
	}
	if c.Image {
		return nil
	}
	memory, err := ptrace.OpenMemory(c.Clone.TID)
	if err != nil {
		return nil
	}
	defer memory.Close()
	return digest.Process{Memory: memory}.Page(addr)
}

// addClonePages adds the pages that the program had written, but for those in except.
func (c *Checkpoint) addClonePages(d *digest.Digest, except pages.Runs) error {
	memory, err := ptrace.OpenMemory(c.Clone.TID)
	if err != nil {
		return err
	}
	defer memory.Close()
	clone := digest.Process{TID: c.Clone.TID, Memory: memory, Space: c.Mappings}
	written, err := clone.Populated(pages.AnonymousOnly)
	if err != nil {
		return err
	}
	return d.AddPages(clone, written.Without(except))
}
