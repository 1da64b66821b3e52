package syscalls

import (
	"slices"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/backstep-dev/backstep/arch"
)

func TestEveryCallHasARow(t *testing.T) {
	const firstCommon = 424 // x86-64 has no calls between its own last one and those that all architectures share
	for number := range uint32(unix.SYS_RSEQ_SLICE_YIELD + 1) {
		if _, listed := table[number]; !listed && (number <= unix.SYS_UPROBE || number >= firstCommon) {
			t.Errorf("call %d has no row", number)
		}
	}
}

type zeros struct{}

func (zeros) Read(_ arch.Addr, buffer []byte) (int, error) { return len(buffer), nil }

// The stub takes over calls that the routine began, so both must expect the same output.
func TestRulesAgreeWithRows(t *testing.T) {
	for number, rule := range Rules() {
		args := Args{0x1000, 0x20, 0x30, 0x40, 0x50, 0x60}
		for _, condition := range rule.Conditions {
			args[condition.Arg] &^= condition.Mask
			for condition.Refused>>(args[condition.Arg]&condition.Mask)&1 != 0 {
				args[condition.Arg]++
			}
		}
		var want []arch.Range
		if size := rule.Size; size != 0 {
			if rule.Counted {
				size *= args[rule.CountArg]
			}
			want = append(want, arch.Span(arch.Addr(args[rule.Arg]), size))
		}
		call := Lookup(uint64(number), args)
		var got []arch.Range
		for _, b := range call.Buffers(args, zeros{}) {
			got = append(got, b.Range)
		}
		if call.Kind != Plain || call.Blocks != rule.Blocks || !slices.Equal(got, want) {
			t.Errorf("call %d: the row is %+v with %v, and the rule has %v", number, call, got, want)
		}
	}
}

func TestResultRunsThroughBuffers(t *testing.T) {
	buffers := []Buffer{
		{Range: arch.Span(0x100, 32), Fill: Input},
		{Range: arch.Span(0x200, 4), Fill: ByResult, Unit: 1},
		{Range: arch.Span(0x300, 8), Fill: ByResult, Unit: 1},
		{Range: arch.Span(0x400, 2), Fill: Whole},
	}
	for result, want := range map[uint64][]uint64{
		6: {0, 4, 2, 2}, 100: {0, 4, 8, 2}, Failure(unix.EAGAIN): {0, 0, 0, 2}, Failure(unix.EFAULT): {0, 4, 8, 2},
	} {
		for i, part := range Written(buffers, result) {
			if part != arch.Span(buffers[i].Start, want[i]) {
				t.Errorf("result %d, buffer %d: %v, want %d bytes", int64(result), i, part, want[i])
			}
		}
	}
}
