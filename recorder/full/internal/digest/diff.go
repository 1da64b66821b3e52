//go:build amd64

package digest

import (
	"bytes"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/recorder/full/internal/pages"
)

// Diff returns the bytes in which two processes at the same position differ, outside skipped.
func Diff(p, other Process, skipped pages.Runs) (pages.Runs, error) {
	own, err := p.Populated(pages.AnonymousOnly)
	if err != nil {
		return nil, err
	}
	others, err := other.Populated(pages.AnonymousOnly)
	if err != nil {
		return nil, err
	}
	var different []arch.Range
	var theirs pages.Page
	err = p.read(pages.Join(own, others), func(addr arch.Addr, ours []byte) {
		if _, err := other.Memory.Read(addr, theirs[:]); err != nil || ours == nil || bytes.Equal(ours, theirs[:]) {
			return
		}
		for i := range ours {
			if ours[i] != theirs[i] {
				different = append(different, arch.Span(addr+arch.Addr(i), 1))
			}
		}
	})
	return pages.Join(different).Without(skipped), err
}
