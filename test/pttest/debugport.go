package pttest

import (
	"bufio"
	"encoding/hex"
	"fmt"
	"net"
	"strings"
	"testing"
	"time"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/test/testenv"
)

// A debugPort is a client of QEMU's own gdb stub, which runs the guest's processor. Any failure ends the test.
type debugPort struct {
	t       testing.TB
	conn    net.Conn
	replies *bufio.Reader
	ack     string // owed for the last reply; it goes with the next request
}

func dialDebugPort(t testing.TB, path string) *debugPort {
	p := &debugPort{t: t}
	testenv.Eventually(t, "QEMU listens", func() bool {
		var err error
		p.conn, err = net.Dial("unix", path)
		return err == nil
	})
	t.Cleanup(func() { _ = p.conn.Close() })
	p.replies = bufio.NewReader(p.conn)
	return p
}

func (p *debugPort) ask(format string, args ...any) string {
	bootPatience := 10 * testenv.Patience // one request spans the whole boot
	request, sum := fmt.Sprintf(format, args...), byte(0)
	for _, b := range []byte(request) {
		sum += b
	}
	testenv.Must(p.t, p.conn.SetDeadline(time.Now().Add(bootPatience)))
	_, err := fmt.Fprintf(p.conn, "%s$%s#%02x", p.ack, request, sum)
	testenv.Must(p.t, err)
	framed, err := p.replies.ReadString('#')
	testenv.Must(p.t, err)
	_, err = p.replies.Discard(2)
	testenv.Must(p.t, err)
	p.ack = "+"
	_, reply, _ := strings.Cut(strings.TrimSuffix(framed, "#"), "$")
	if reply == "" || reply[0] == 'E' || reply[0] == 'W' {
		p.t.Fatalf("QEMU answers %q to %.40q", reply, request)
	}
	return reply
}

func (p *debugPort) read(addr arch.Addr, data []byte) {
	const most = 2048 // for QEMU's packets of 4096 bytes
	for done := 0; done < len(data); done += most {
		Must(hex.Decode(data[done:], []byte(p.ask("m%x,%x", uint64(addr)+uint64(done), min(most, len(data)-done)))))
	}
}

func (p *debugPort) write(addr arch.Addr, data []byte) {
	p.ask("M%x,%x:%x", uint64(addr), len(data), data)
}

// cpuState is the registers that matter here.
type cpuState struct {
	pc, sp        arch.Addr
	rdi, rsi, cr3 uint64
}

func (p *debugPort) state() cpuState {
	const rsi, rdi, rsp, rip, cr3 = 32, 40, 56, 128, 204 // offsets in QEMU's i386-64bit.xml
	regs := Must(hex.DecodeString(p.ask("g")))
	at := func(offset int) uint64 { return arch.Word(regs[offset:]) }
	return cpuState{arch.Addr(at(rip)), arch.Addr(at(rsp)), at(rdi), at(rsi), at(cr3)}
}

// step runs one instruction, or one turn of a repeated one. If that faults, or if an interrupt
// is allowed and pending, it stops at the handler's first instruction instead. Now and then
// QEMU stops without having run anything.
func (p *debugPort) step(allowInterrupt bool) {
	const enable, noIRQ, noTimer = 1, 2, 4
	if allowInterrupt {
		p.ask("Qqemu.sstep=%x", enable)
		defer p.ask("Qqemu.sstep=%x", enable|noIRQ|noTimer)
	}
	p.ask("s")
}
