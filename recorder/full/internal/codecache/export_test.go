//go:build amd64

package codecache

// HasFastLoop lets tests try both kinds of lookup on any processor.
var HasFastLoop = &hasFastLoop

// TakeAsHot makes some of the marks so far lead to traces, and takes the last values as the usual ones.
func (t *Traces) TakeAsHot(pick func() bool) {
	p := &t.profile
	p.prepare()
	p.takeMarks(func(c *markCounts) {
		if pick() {
			c.windows = windowCount
		}
	})
	p.takeValues()
	for n := range p.guesses {
		if g := &p.guesses[n]; g.windows > 0 {
			g.windows, g.varied = windowCount, false
		}
	}
	t.pace.due = true
}

// Counts tells what the traces have.
func (t *Traces) Counts() (labels, inlined, shadows int) {
	for n := range t.labels {
		if n.returnTo != nil {
			inlined++
		}
	}
	return len(t.labels), inlined, len(t.shadows)
}
