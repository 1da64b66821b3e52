package x86

import (
	"slices"

	"github.com/backstep-dev/backstep/arch"
)

// RangeExits finds where a thread at pc can leave a range, whose bytes, with up to MaxLen
// more, are code. Outside are the first addresses beyond the range that it can reach.
// Inside are instructions of the range whose successor is known only by running them.
func RangeExits(code []byte, span arch.Range, pc arch.Addr, mode Mode) (outside, inside []arch.Addr) {
	seen := map[arch.Addr]bool{}
	for work := []arch.Addr{pc}; len(work) > 0; {
		pc, work = work[len(work)-1], work[:len(work)-1]
		if seen[pc] {
			continue
		}
		seen[pc] = true
		if !span.Contains(pc) {
			outside = append(outside, pc)
			continue
		}
		inst, err := Decode(code[min(int(pc-span.Start), len(code)):], mode)
		if err != nil || inst.Flow != Next && !inst.Flow.Direct() {
			inside = append(inside, pc)
			continue
		}
		if inst.Flow.Direct() {
			work = append(work, inst.Target(pc))
		}
		if inst.Flow != Jump && inst.Flow != Call {
			work = append(work, pc+arch.Addr(inst.Len))
		}
	}
	slices.Sort(outside)
	slices.Sort(inside)
	return outside, inside
}
