//go:build amd64

package codecache

import (
	"slices"

	"github.com/backstep-dev/backstep/arch"
)

// A program whose time is spread over much code, as a compiler's is, loses more to marks than it gains by traces.
// So one with much code gets them only once it is seen to stay in a small part of that.

const (
	muchCode = 1200 // pages
	// The program stays in a small part if spreadSamples interrupts in a row find it on no more than fewPages.
	spreadSamples, fewPages = 32, 12
)

// spread decides whether Unlimited runs are profiled. It changes its mind twice at the most, since that drops all translations.
type spread struct {
	isLarge, isNarrow bool
	samples           []arch.Addr
}

func (s *spread) profiles() bool { return !s.isLarge || s.isNarrow }

// note precedes an Unlimited run from pc, after another that ended so.
func (s *spread) note(code *guestCode, pc arch.Addr, after Exit) {
	s.isLarge = s.isLarge || len(code.pages) > muchCode
	if s.profiles() || after != Stopped || code.pageAt(pc).kind != fixedCode {
		return
	}
	s.samples = append(s.samples, pc.PageDown())
	if len(s.samples) == spreadSamples {
		slices.Sort(s.samples)
		s.isNarrow, s.samples = len(slices.Compact(s.samples)) <= fewPages, nil
	}
}
