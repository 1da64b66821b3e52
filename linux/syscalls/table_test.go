package syscalls

import (
	"slices"
	"strconv"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/backstep-dev/backstep/arch"
)

func TestEveryCallHasARowAndEveryRowACall(t *testing.T) {
	for _, abi := range []*ABI{AMD64, ARM64} {
		for number, call := range abi.rows() {
			if _, listed := table[call.Name]; !listed && call.Name != "" {
				t.Errorf("%s (%d) has no row", call.Name, number)
			}
		}
	}
	for name := range table {
		if AMD64.Number(name) < 0 {
			t.Errorf("no call is named %s", name)
		}
	}
	for _, name := range narrowCalls {
		if I386.Number(name) < 0 || ARM.Number(name) < 0 {
			t.Errorf("no 32-bit call is named %s", name)
		}
	}
}

func TestNumbers(t *testing.T) {
	host := Host(strconv.IntSize == 32)
	for name, number := range map[string]int{"read": unix.SYS_READ, "mprotect": unix.SYS_MPROTECT, "rseq_slice_yield": unix.SYS_RSEQ_SLICE_YIELD} {
		if got := host.Number(name); got != number {
			t.Errorf("%s is %d, want %d", name, got, number)
		}
	}
	for _, c := range []struct {
		abi    *ABI
		number uint64
		name   string
		kind   Kind
	}{
		{AMD64, 1<<32 | 1, "write", Plain}, {AMD64, 400, "", Compared}, {AMD64, ^uint64(0), "", Compared},
		{ARM64, 63, "read", Plain}, {ARM, 120, "clone", Clones},
		{I386, 142, "select", Plain}, {I386, 82, "old_select", Compared}, {I386, 422, "futex", Plain}, {I386, 145, "readv", Compared},
	} {
		if call := c.abi.Lookup(c.number, Args{}); call.Name != c.name || call.Kind != c.kind {
			t.Errorf("call %d is %q of kind %d, want %q of kind %d", c.number, call.Name, call.Kind, c.name, c.kind)
		}
	}
}

func TestNeedsWritable(t *testing.T) {
	const private = 128
	everything := []arch.Range{{End: ^arch.Addr(0)}}
	for _, c := range []struct {
		name string
		args Args
		want []arch.Range
	}{
		{"write", Args{1, 0x1000, 8}, nil},
		{"read", Args{1, 0x1000, 8}, []arch.Range{arch.Span(0x1000, 8)}},
		{"futex", Args{0x1000, futexWait | private}, nil},
		{"futex", Args{0x1000, futexWait}, []arch.Range{arch.Span(0x1000, 4)}},
		{"futex_waitv", Args{0x1000, 1}, everything},
		{"mprotect", Args{0x1000, 0x1000}, everything},
		{"ioctl", Args{1, 0xdead}, everything},
	} {
		call := AMD64.Lookup(uint64(AMD64.Number(c.name)), c.args)
		if got := call.NeedsWritable(c.args, zeros{}); !slices.Equal(got, c.want) {
			t.Errorf("%s%x needs %v, want %v", c.name, c.args, got, c.want)
		}
	}
}

func TestWhatARowDoesNotKnowIsCompared(t *testing.T) {
	for _, c := range []struct {
		name           string
		known, unknown Args
	}{
		{"futex", Args{8, futexWake | futexRobustUnlock}, Args{8, futexWake | 0x800}},
		{"recvfrom", Args{1, 8, 1, unix.MSG_PEEK}, Args{1, 8, 1, 0x2000000}},
		{"getsockopt", Args{1, unix.SOL_TCP, unix.TCP_INFO}, Args{1, unix.SOL_TCP, 99}},
		{"setsockopt", Args{1, unix.SOL_IP, unix.IP_TTL}, Args{1, unix.SOL_IP, 64}},
		{"preadv2", Args{5: unix.RWF_NOWAIT}, Args{5: 1 << 20}},
	} {
		number := uint64(AMD64.Number(c.name))
		if known, unknown := AMD64.Lookup(number, c.known), AMD64.Lookup(number, c.unknown); known.Kind != Plain || unknown.Kind != Compared {
			t.Errorf("%s is of kind %d with %x, and of kind %d with %x", c.name, known.Kind, c.known, unknown.Kind, c.unknown)
		}
	}
}

func TestRulesHaveRoomForTheirConditions(t *testing.T) {
	for _, call := range AMD64.rows() {
		if call.fast && len(call.allConditions()) > maxConditions {
			t.Errorf("%s has too many", call.Name)
		}
	}
}

type zeros struct{}

func (zeros) Read(_ arch.Addr, buffer []byte) (int, error) { return len(buffer), nil }

// The stub takes over calls that the routine began, so both must expect the same output.
func TestRulesAgreeWithRows(t *testing.T) {
	for number, rule := range AMD64.Rules() {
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
		call := AMD64.Lookup(uint64(number), args)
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
