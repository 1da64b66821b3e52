package gdbstub_test

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"maps"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/gdbstub"
)

// puppet has every ability but Host, so that no packet can touch a real file or process.
// A resumed thread passes every breakpoint, and stops at once. In the end the process exits.
type puppet struct {
	toy
	dead        bool
	resumptions int
	breakpoints map[arch.Addr]gdbstub.Breakpoint
	woken       chan struct{}
}

func newPuppet() *puppet {
	p := &puppet{breakpoints: map[arch.Addr]gdbstub.Breakpoint{}, woken: make(chan struct{}, 1)}
	p.abilities = gdbstub.Abilities{Breakpoints: p, Events: p, NonStop: p, Reverser: p, BranchTracer: p, Processes: p, Inspector: p, Locals: p}
	return p
}

func (p *puppet) Threads() []gdbstub.Thread {
	if p.dead {
		return nil
	}
	return p.toy.Threads()
}

func (p *puppet) ReadMemory(pid gdbstub.ID, addr arch.Addr, buffer []byte) (int, error) {
	const mapped = 0x1000
	n, _ := p.toy.ReadMemory(pid, addr, buffer[:min(len(buffer), int(mapped-min(addr, mapped)))])
	if n < len(buffer) {
		return n, errors.New("not mapped")
	}
	return n, nil
}

func (p *puppet) WriteRegisters(thread gdbstub.Thread, numbers []int, values []byte) error {
	return p.Description(thread.PID).Write(numbers, values, new(arch.Registers), make(arch.ExtraRegisters, 16<<10))
}

func (p *puppet) Resume(actions map[gdbstub.Thread]gdbstub.Action) error {
	for _, thread := range p.Threads() {
		if action, resumed := actions[thread]; resumed {
			for _, addr := range slices.Sorted(maps.Keys(p.breakpoints)) {
				if hit := p.breakpoints[addr].Hit; hit != nil {
					hit(thread, false)
				}
			}
			reason := map[bool]gdbstub.Reason{false: gdbstub.Signalled, true: gdbstub.Stepped}[action.Step]
			p.stops = append(p.stops, gdbstub.Stop{Reason: reason, Thread: thread, Signal: action.Signal})
		}
	}
	if p.resumptions++; p.resumptions > 12 {
		_ = p.setDead(true)
		p.stops = []gdbstub.Stop{{Reason: gdbstub.Exited, Thread: gdbstub.Thread{PID: 1, TID: 1}}}
	}
	return nil
}

func (p *puppet) Pause() error {
	p.stops = nil
	return nil
}

func (p *puppet) Poll() (gdbstub.Stop, bool, error) {
	if len(p.stops) == 0 {
		return gdbstub.Stop{}, false, nil
	}
	return p.toy.Wait()
}

func (p *puppet) Wait() (gdbstub.Stop, bool, error) {
	if len(p.stops) == 0 {
		<-p.woken
	}
	return p.Poll()
}

func (p *puppet) Wake() {
	select {
	case p.woken <- struct{}{}:
	default:
	}
}

func (p *puppet) SetBreakpoint(_ gdbstub.ID, b gdbstub.Breakpoint) error {
	p.breakpoints[b.Addr] = b
	return nil
}

func (p *puppet) ClearBreakpoint(_ gdbstub.ID, addr arch.Addr, _ bool) error {
	delete(p.breakpoints, addr)
	return nil
}

func (p *puppet) setDead(dead bool) error {
	p.dead, p.stops = dead, nil
	clear(p.breakpoints)
	return nil
}

func (p *puppet) Launch(gdbstub.Program) (gdbstub.ID, error)              { return 1, p.setDead(false) }
func (p *puppet) Detach(gdbstub.ID) error                                 { return p.setDead(true) }
func (p *puppet) Kill(gdbstub.ID) error                                   { return p.setDead(true) }
func (*puppet) Attach(gdbstub.ID) error                                   { return errReadOnly }
func (*puppet) Attached(gdbstub.ID) bool                                  { return false }
func (*puppet) SetWatchpoint(gdbstub.ID, gdbstub.Watchpoint) error        { return nil }
func (*puppet) ClearWatchpoint(gdbstub.ID, gdbstub.Watchpoint) error      { return nil }
func (*puppet) SetEventPolicy(gdbstub.EventPolicy) error                  { return nil }
func (*puppet) CatchSyscalls(gdbstub.ID, func(int) bool) error            { return nil }
func (*puppet) Running(gdbstub.Thread) bool                               { return false }
func (*puppet) Halt([]gdbstub.Thread) error                               { return nil }
func (*puppet) StartBranchTrace(gdbstub.Thread, int) error                { return nil }
func (*puppet) StopBranchTrace(gdbstub.Thread) error                      { return nil }
func (*puppet) Executable(gdbstub.ID) (string, error)                     { return "/$#*}", nil }
func (*puppet) Auxv(gdbstub.ID) ([]byte, error)                           { return make([]byte, 16), nil }
func (*puppet) Libraries(gdbstub.ID) ([]gdbstub.Namespace, error)         { return nil, nil }
func (*puppet) LibrariesSlot(gdbstub.ID) (arch.Addr, error)               { return 8, nil }
func (*puppet) ThreadInfo(gdbstub.Thread) gdbstub.ThreadInfo              { return gdbstub.ThreadInfo{Name: "<$#>"} }
func (*puppet) Siginfo(gdbstub.Thread) ([]byte, error)                    { return make([]byte, 128), nil }
func (*puppet) SetSiginfo(gdbstub.Thread, []byte) error                   { return nil }
func (*puppet) WantedSymbols(gdbstub.ID) []string                         { return []string{"a", "b"} }
func (*puppet) DefineSymbol(gdbstub.ID, string, arch.Addr)                {}
func (*puppet) LocalStorage(gdbstub.Thread, arch.Addr) (arch.Addr, error) { return 8, nil }

func (*puppet) Mappings(gdbstub.ID) ([]gdbstub.Mapping, error) {
	return []gdbstub.Mapping{{Range: arch.Span(0x100, 0x100), Permissions: "r", Name: "$#"}}, nil
}

func (*puppet) BranchTrace(gdbstub.Thread) (gdbstub.BranchTrace, error) {
	return gdbstub.BranchTrace{Packets: []byte{2, 0x23}, Family: 6}, nil
}

// typist gives one piece to each Read, as a client that waits for its replies would.
type typist struct {
	pieces []string
	heard  bytes.Buffer
}

func (c *typist) Write(data []byte) (int, error) { return c.heard.Write(data) }

func (c *typist) Read(buffer []byte) (int, error) {
	if len(c.pieces) == 0 {
		return 0, io.EOF
	}
	n := copy(buffer, c.pieces[0])
	if c.pieces[0] = c.pieces[0][n:]; c.pieces[0] == "" {
		c.pieces = c.pieces[1:]
	}
	return n, nil
}

func checksum(payload string) string {
	var sum byte
	for _, b := range []byte(payload) {
		sum += b
	}
	return fmt.Sprintf("%02x", sum)
}

var frameOrAck = regexp.MustCompile(`^(?:[+-]|[$%]([^$#]*)#(..))`)

// FuzzPackets sends each word as a packet, or with a ~ before it as it is. Only whole frames may come back.
func FuzzPackets(f *testing.F) {
	for _, seed := range []string{
		"qSupported:multiprocess+;swbreak+;xmlRegisters=i386;error-message+ QStartNoAckMode ! Hgp1.2 Hc-1 Tp1.3 qC ? qfThreadInfo qsThreadInfo qAttached:1",
		"g p10 P0=0100000000000000 G00 m10,4 x0,0 x10,4 M10,1:00 X10,1:}] qCRC:0,9 qSearch:memory:0;100;12 qRcmd,68656c70",
		"Z0,10,1;X3,220127;cmds:1,Xe,2210220022003401000325730027 Z1,20,1 Z2,30,4 c s C0a vCont? vCont;r10,20:p1.1;S05:2;c bs bc z0,10,1 z2,30,4",
		"QTinit QTDV:2:5:0:78 QTDP:1:0:E:2:0:X3,220127- QTDP:-1:0:R1M-1,10,8M7,0,4X8,221022082f2e000227- QTDP:-1:0:SX5,22100d0427 QTDPsrc:1:0:at:0:1:78 " +
			"QTro:0,10 QTBuffer:circular:1 QTBuffer:size:2000 QTNotes:user:78; QTStart c s QTDisable:1:0 QTStop qTStatus qTP:1:0 " +
			"QTFrame:0 g m10,8 qTV:2 qXfer:traceframe-info:read::0,99 QTFrame:range:0:9 qTBuffer:0,99 qTfP qTsP qTfV qTsV QTDisconnected:1 D",
		"qXfer:features:read:target.xml:0,40 qXfer:threads:read::0,999 qXfer:auxv:read::4,4 qXfer:exec-file:read:1:0,9 " +
			"qXfer:siginfo:read::0,9 qXfer:siginfo:write::4:ab qXfer:libraries-svr4:read::0,99 qSymbol:: qSymbol:10:61 qGetTLSAddr:p1.1,8,0 qThreadExtraInfo,1",
		"Qbtrace-conf:pt:size=0x1000 Qbtrace:pt qXfer:btrace:read:all:0,99 qXfer:btrace:read:new:0,99 qXfer:btrace-conf:read::0,99 Qbtrace:off",
		"QNonStop:1 ? vStopped vCont;c vStopped vCont;t:1 vCtrlC QNonStop:0 QPassSignals:e;1b QProgramSignals:2 QCatchSyscalls:1;3c QThreadOptions;3:p1.-1 QThreadEvents:1",
		"! QEnvironmentHexEncoded:413d31 QEnvironmentUnset:41 QEnvironmentReset QSetWorkingDir:2f QStartupWithShell:0 QDisableRandomization:1 vKill;1 g vRun;61;62 qExecAndArgs R0 vAttach;9 D;1 k",
		"QEnableErrorStrings qHostInfo qProcessInfo qThreadStopInfo2 qShlibInfoAddr qMemoryRegionInfo:180 QSaveRegisterState QRestoreRegisterState:1",
		"~$g#00 ~- ~\x03 ~$m0 ~,1#fa+$? ~$qC#b4 c",
	} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, script string) {
		client := new(typist)
		for word := range strings.SplitSeq(script, " ") {
			piece, raw := strings.CutPrefix(word, "~")
			if !raw {
				piece = "$" + word + "#" + checksum(word)
			}
			client.pieces = append(client.pieces, piece)
		}
		if err := gdbstub.NewServer(newPuppet(), gdbstub.Options{}).Serve(client); err != nil && !errors.Is(err, gdbstub.ErrExit) {
			t.Fatal(err)
		}
		for heard := client.heard.String(); heard != ""; {
			frame := frameOrAck.FindStringSubmatch(heard)
			if frame == nil || frame[2] != "" && frame[2] != checksum(frame[1]) {
				t.Fatalf("the server sent %.200q", heard)
			}
			heard = heard[len(frame[0]):]
		}
	})
}
