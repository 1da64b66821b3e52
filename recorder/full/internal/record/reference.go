//go:build amd64

package record

import (
	"slices"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/arch/amd64"
	"github.com/backstep-dev/backstep/recorder/full/internal/pages"
	"github.com/backstep-dev/backstep/recorder/full/internal/space"
)

// copyUnforked notes which pages have been written, and copies those that the reference has no clone of.
func (r *reference) copyUnforked(a *addressSpace) (err error) {
	var ranges []arch.Range
	span := uint64(0)
	for _, m := range a.Space.All() {
		if m.Has(space.Dirtyable) && !m.Has(space.ExternallyWritable) {
			ranges = append(ranges, m.Range)
			span += m.Len()
		}
	}
	if span > maxComparedSpan {
		return nil
	}
	r.written, err = pages.Populated(a.Current, ranges, pages.AnonymousOnly)
	if r.clone == nil && pages.Measure(a.Current).Anonymous > a.history.Bound {
		return err
	}
	r.copies = pages.Set{}
	for _, run := range r.written {
		for m := range a.Space.Within(run) {
			if r.clone == nil || m.Has(space.Unforked) {
				pages.Read(a.Memory, m.Range, func(addr arch.Addr, contents []byte) { r.copies[addr] = (*pages.Page)(slices.Clone(contents)) })
			}
		}
	}
	return err
}

// isSmall reports whether all that has been written is quick to compare.
func (r *reference) isSmall() bool { return pages.Runs(r.written).Len() <= quickToCompare }

// holds reports whether a page had these contents. buffer has room for one.
func (r *reference) holds(addr arch.Addr, contents, buffer []byte) bool {
	if r.stale {
		return false
	}
	if r.clone == nil || r.copies[addr] != nil {
		return r.copies.Holds(addr, contents)
	}
	_, err := r.clone.Memory.Read(addr, buffer[:amd64.PageSize])
	return err == nil && slices.Equal(buffer, contents)
}
