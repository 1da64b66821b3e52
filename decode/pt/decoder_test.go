package pt_test

import (
	"fmt"
	"math"
	"strings"
	"testing"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/decode/pt"
	"github.com/backstep-dev/backstep/test/pttest"
)

// story lists blocks, as their addresses, and events.
func story(decoder *pt.Decoder) string {
	var parts []string
	for step := range decoder.Steps() {
		if step.Event != nil {
			parts = append(parts, step.Event.String())
			continue
		}
		var addrs []string
		for addr := range step.Block.Addrs() {
			addrs = append(addrs, fmt.Sprintf("%x", uint64(addr)))
		}
		parts = append(parts, strings.Join(addrs, " "))
	}
	return strings.Join(parts, ", ")
}

const program = "" +
	"\x90" + //                     10 nop
	"\x74\x02" + //                 11 je 15
	"\xff\xe0" + //                 13 jmp *%rax
	"\xe8\x02\x00\x00\x00" + //     15 call 1c
	"\x0f\x05" + //                 1a syscall
	"\x90" + //                     1c nop
	"\xc3" + //                     1d ret
	"\xeb\xfe" + //                 1e jmp 1e
	"\x0f\x01\xc3" + //             20 vmresume
	"\xc7\xf8\x00\x00\x00\x00" + // 23 xbegin
	"\x48" + //                     29 a prefix, or in 32-bit code dec %eax
	"\xeb\xe4" + //                 2a jmp 10
	"\x0f\x01\xca" + //             2c clac
	"\xf3\x0f\x01\xca" + //         2f eretu
	"\xf2\x0f\x01\xca" + //         33 erets
	"\x0f\x22\xd8" + //             37 mov %rax, %cr3
	"\x0f\x22\xe0" + //             3a mov %rax, %cr4
	"\x48\x0f\x07" + //             3d sysretq
	"\xd5\x10\x89\xc0" + //         40 mov %eax, %r16d
	"\xd5\x00\xa1\x10\x00\x00\x00\x00\x00\x00\x00" + // 44 jmpabs 10
	"\xe8\xc6\xff\xff\xff" + //     4f call 1a
	"\xeb\xc4" //                   54 jmp 1a

func TestFlow(t *testing.T) {
	const start = psb + "9901 3d1000 0223 " // tracing is on at 0x10
	broadwell, skylake, server := pt.CPU{Family: 6, Model: 0x3d}, pt.CPU{Family: 6, Model: 0x5e}, pt.CPU{Family: 6, Model: 0x55}
	const evd, cfe, vmExit = "0253 00 0010000000000000 ", "0213 010e ", "0213 0800 "
	const needsFilters = "the address filters are needed to tell where tracing ended"
	outside := func(_ pt.Image, addr arch.Addr) bool { return addr == 0x1a }
	filter := []arch.Range{{Start: 0x10, End: 0x1c}}
	for _, c := range []struct {
		name, packets, want string
		config              pt.Config
	}{
		{name: "compressed return", packets: "0e 01", want: "10 11, 15, 1c 1d, 1a, disabled"},
		{name: "plain return", packets: "06 2d1a00 01", want: "10 11, 15, 1c 1d, 1a, disabled"},
		{name: "deferred TIP", packets: "16 5901 2d1000 01", want: "10 11, 13, 10 11, 15, 1c 1d, 1a, disabled"},
		{name: "nothing runs past the last packet", packets: "06", want: "10 11"},
		{name: "interrupt", packets: "3d1100 01 311100 04", want: "10, interrupted at 0x11, enabled to 0x11, 11"},
		{name: "traced interrupt", packets: "06 3d1d00 2d1a00 01", want: "10 11, 15, 1c, diverted at 0x1d to 0x1a, 1a, disabled"},
		{name: "PSB inside a block", packets: psb + "3d1100 0223 04", want: "10, synced at 0x11, 11"},
		{name: "change of mode", packets: "04 9902 2d2900 3d1000 01", want: "10 11, 13, 29 2a, interrupted at 0x10"},
		{name: "64-bit prefix", packets: "04 2d2900 3d1000 01", want: "10 11, 13, 29, interrupted at 0x10"},
		{name: "interrupt flag", packets: "9905 3d1100 04", want: "10 11"},
		{name: "overflow", packets: "06 02f3 3d1a00 01", want: "10 11, overflow to 0x1a, 1a, disabled"},
		{name: "overflow with tracing off", packets: "02f3 311a00 01", want: "overflow, enabled to 0x1a, 1a, disabled"},
		{name: "overflow takes a deferred TIP", packets: "0a 02f3 3d1a00 01", want: "10 11, overflow to 0x1a, 1a, disabled"},
		{name: "overflow ends PSB+", packets: psb + "3d1000 02f3 3d1a00 01", want: "synced at 0x10, overflow to 0x1a, 1a, disabled"},
		{name: "overflow forgets calls", packets: "06 3d1c00 01 02f3 311c00 06",
			want: "10 11, 15, interrupted at 0x1c, overflow, enabled to 0x1c, gap: offset 0x22: the return at 0x1d is to a call that was not decoded"},
		{name: "transaction", packets: "04 2d2300 9921 3d2300 9922 3d1100 2d1a00 01",
			want: "10 11, 13, MODE.TSX intx=1 abort=0 at 0x23, 23 29, 10, MODE.TSX intx=0 abort=1 at 0x11, diverted at 0x11 to 0x1a, 1a, disabled"},
		{name: "PTWRITE", packets: "0292 07000000 3d1100 04", want: "10, PTW ip=1 payload=0x7 at 0x11, 11"},
		{name: "power", packets: "02e2 3d1100 0222 0020 04", want: "10, EXSTOP ip=1 at 0x11, PWRE hw=0 cstate=0x2 substate=0x0, 11"},
		{name: "call out of a filter", packets: "06 211c00 311a00 01", want: "10 11, 15, disabled to 0x1c, enabled to 0x1a, 1a, disabled"},
		{name: "a call out of a filter is not kept", packets: "06 211c00 311d00 06",
			want: "10 11, 15, disabled to 0x1c, enabled to 0x1d, gap: offset 0x1f: the return at 0x1d is to a call that was not decoded"},
		{name: "off the end of a filter", packets: "211100", want: "10, disabled to 0x11"},
		{name: "ERETU", packets: "04 2d2c00 2d1a00 01", want: "10 11, 13, 2c 2f, 1a, disabled"},
		{name: "ERETU out of the trace", packets: "04 2d2c00 01", want: "10 11, 13, 2c 2f, disabled"},
		{name: "ERETS", packets: "04 2d3300 2d1a00 01", want: "10 11, 13, 33, 1a, disabled"},
		{name: "MOV CR3 ends the trace", packets: "04 2d3700 01", want: "10 11, 13, 37, disabled"},
		{name: "MOV CR3 has its PIP", packets: "04 2d3700 0243 000100000000 01", want: "10 11, 13, 37, PIP cr3=0x1000 nr=0, 3a 3d, disabled"},
		{name: "a far branch has its PIP", packets: "04 2d3a00 0243 000100000000 2d1a00 01", want: "10 11, 13, PIP cr3=0x1000 nr=0, 3a 3d, 1a, disabled"},
		{name: "JMPABS", packets: "04 2d4000 2d1000 04", want: "10 11, 13, 40 44, 10 11"},
		{name: "JMPABS out of a filter", packets: "04 2d4400 211000", want: "10 11, 13, 44, disabled to 0x10"},
		{name: "EVD", packets: evd + cfe + "3d1100 2d1a00 01",
			want: "EVD id=0x0 payload=0x1000, CFE ip=0 type=0x1 vector=0xe, 10, diverted at 0x11 to 0x1a, 1a, disabled"},
		{name: "overflow takes a CFE", packets: evd + "02f3", want: "EVD id=0x0 payload=0x1000, overflow"},

		{name: "EVD without a CFE", packets: evd + "04", want: "gap: offset 0x17: unexpected EVD without a CFE that it belongs to"},
		{name: "EVD twice", packets: evd + evd + cfe, want: "gap: offset 0x17: unexpected EVD without a CFE that it belongs to"},
		{name: "EVD of another event", packets: evd + vmExit, want: "gap: offset 0x17: unexpected EVD without a CFE that it belongs to"},
		{name: "EVD in PSB+", packets: psb + evd + "0223", want: "gap: offset 0x27: unexpected EVD between PSB and PSBEND"},
		{name: "TMA with reserved bits", packets: "0273 0000 00 0002 04", want: "gap: offset 0x17: not a valid packet"},
		{name: "PSB+ in another mode", packets: psb + "9902 3d1100 0223 04",
			want: "gap: offset 0x17: the trace does not fit the code: a PSB+ with another execution mode at 0x11, synced at 0x11, 11"},
		{name: "missing code", packets: "04 2d0090 06 2d1000 01 311a00 01",
			want: "10 11, 13, gap: offset 0x1c: no code at 0x9000: not in the image, disabled, enabled to 0x1a, 1a, disabled"},
		{name: "wrong code", packets: "2d1000 06", want: "gap: offset 0x17: the trace does not fit the code: a TIP for the conditional branch at 0x11"},
		{name: "unreachable FUP", packets: "3d1a00 01", want: "gap: offset 0x17: the trace does not fit the code: no way to the FUP at 0x1a, interrupted at 0x1a"},
		{name: "endless loop", packets: "04 2d1e00 06", want: "10 11, 13, gap: offset 0x1c: the trace does not fit the code: an endless loop at 0x1e"},
		{name: "damage", packets: "06 02ff 06" + psb + "3d1a00 0223 01", want: "10 11, gap: offset 0x18: not a valid packet, synced at 0x1a, 1a, disabled"},
		{name: "cut after a FUP", packets: "3d1100", want: "gap: offset 0x17: the trace ends inside a packet"},

		{name: "BDM70", packets: "3d1000 01" + psb + "3d1000 0223 311a00 01", want: "interrupted at 0x10, synced, enabled to 0x1a, 1a, disabled"},
		{name: "BDM64", packets: "04 2d1a00 9922 3d1100 01", config: pt.Config{CPU: broadwell},
			want: "10 11, 13, MODE.TSX intx=0 abort=1 at 0x11, interrupted at 0x11"},
		{name: "SKD007", packets: "07 02f3 3d1a00 01", config: pt.Config{CPU: skylake}, want: "overflow to 0x1a, 1a, disabled"},
		{name: "SKD010", packets: "02f3 06 2d1a00 01", want: "overflow to 0x1a, 1a, disabled"},
		{name: "SKD022", packets: "04 2d2000 3d2000 01", config: pt.Config{CPU: skylake}, want: "10 11, 13, 20, disabled"},
		{name: "SKL014", packets: "06 01", config: pt.Config{Filters: filter}, want: "10 11, 15, disabled"},
		{name: "SKL014 by a jump", packets: "04 2d5400 01", config: pt.Config{Excludes: outside}, want: "10 11, 13, 54, disabled"},
		{name: "no filters, so no SKL014", packets: "04 2d4f00 01 311c00", want: "10 11, 13, 4f, 1a, disabled, enabled to 0x1c"},
		{name: "SKL014 shown by a near branch", packets: "06 01", want: "10 11, gap: offset 0x18: the trace does not fit the code: " +
			"a TIP.PGD without an address for the near branch at 0x1d, or else " + needsFilters + ", disabled"},
		{name: "SKL014 shown by the return", packets: "04 2d4f00 01 315400",
			want: "10 11, 13, gap: offset 0x1b: " + needsFilters + ": it may be at the branch at 0x4f, disabled, enabled to 0x54"},
		{name: "SKL014 with unknown filters", packets: "04 2d5400 01 311a00 01", config: pt.Config{UnknownFilters: true},
			want: "10 11, 13, gap: offset 0x1b: " + needsFilters + ": it may be at the branch at 0x54, disabled, enabled to 0x1a, 1a, disabled"},
		{name: "SKL014 ruled out by where tracing begins", packets: "04 2d5400 01" + psb + "9901 0223 311c00", config: pt.Config{UnknownFilters: true},
			want: "10 11, 13, 54, 1a, disabled, synced, enabled to 0x1c"},
		{name: "SKZ84", packets: "0273 0000ff0000 02 04", config: pt.Config{CPU: server}, want: "10 11"},
		{name: "APL11", packets: "02f3 01 311a00 01", want: "overflow, enabled to 0x1a, 1a, disabled"},
		{name: "APL12", packets: "02f3 3d1c00", config: pt.Config{Filters: filter}, want: "overflow"},
		{name: "APL12 before a PSB", packets: "02f3 3d1c00" + psb + "9901 0223 311a00 01", want: "overflow, synced, enabled to 0x1a, 1a, disabled"},
		{name: "overflow before a PSB", packets: "02f3 3d1c00" + psb + "9901 3d1d00 0223", want: "overflow to 0x1c, 1c, synced at 0x1d"},
	} {
		// The second time round, blocks are linked and the fast path runs.
		data := unhex(start + c.packets)
		decoder := pt.NewDecoder(data, pt.Unchanging(pttest.Bytes(0x10, program)), c.config)
		for range 2 {
			if got := strings.TrimPrefix(story(decoder), "synced at 0x10, "); got != c.want {
				t.Errorf("%s:\ngot  %s\nwant %s", c.name, got, c.want)
			}
			decoder.Reset(data)
		}
	}
}

func TestSKD022ByModel(t *testing.T) {
	const entered, interrupted = "synced at 0x20, 20, disabled", "synced at 0x20, interrupted at 0x20"
	for cpu, want := range map[pt.CPU]string{
		{Family: 6, Model: 213}: entered, {Family: 18, Model: 1}: entered, {Family: 18, Model: 3}: entered, {Family: 19, Model: 1}: entered,
		{Family: 6, Model: 1}: interrupted, {Family: 19, Model: 0x5e}: interrupted,
	} {
		data := unhex(psb + "9901 3d2000 0223 3d2000 01")
		if got := story(pt.NewDecoder(data, pt.Unchanging(pttest.Bytes(0x10, program)), pt.Config{CPU: cpu})); got != want {
			t.Errorf("%+v: got %s, want %s", cpu, got, want)
		}
	}
}

type patched struct{ before, after pt.Image }

func (p patched) At(tsc uint64) (pt.Image, uint64) {
	if tsc < 200 {
		return p.before, 200
	}
	return p.after, math.MaxUint64
}

func TestCodeThatChanges(t *testing.T) {
	const call = "\xe8\x04\x00\x00\x00" // to 0x19
	code := patched{pttest.Bytes(0x10, call+"\x90\x90\xff\xe0\x0f\x05\xc3"), pttest.Bytes(0x10, call+"\x66\x90\xff\xe0\x0f\x05\xc3")}
	var e pt.Encoder
	e.SetTime(100)
	e.Enable(0x10)
	for _, tsc := range []uint64{150, 200} { // the code changes while the call is open
		e.Call(0x15)
		e.Disable()
		e.Time(tsc)
		e.Enable(0x1b)
		e.Return(0x15)
		e.Indirect(0x10)
	}
	const callAndReturn = "10, 19, disabled, enabled to 0x1b, 1b, "
	want := "synced, enabled to 0x10, " + callAndReturn + "15 16 17, " + callAndReturn + "15 17"
	if got := story(pt.NewDecoder(e.Take(), code, pt.Config{})); got != want {
		t.Errorf("got  %s\nwant %s", got, want)
	}
}
