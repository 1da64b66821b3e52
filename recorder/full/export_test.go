//go:build amd64

package full

// FlipFlags changes the flags in the past, as another processor might have left them.
func (p *Process) FlipFlags(flags uint64) { p.past.Machine().Guest.Regs.Eflags ^= flags }
