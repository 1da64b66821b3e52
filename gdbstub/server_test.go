package gdbstub_test

import (
	"bytes"
	"errors"
	"net"
	"strings"
	"testing"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/arch/hostarch"
	"github.com/backstep-dev/backstep/gdbstub"
	"github.com/backstep-dev/backstep/test/testenv"
)

// toy is a target with three threads, of which only what is required is implemented.
type toy struct {
	abilities gdbstub.Abilities
	stops     []gdbstub.Stop
}

var errReadOnly = errors.New("read-only")

func (*toy) Threads() []gdbstub.Thread {
	return []gdbstub.Thread{{PID: 1, TID: 1}, {PID: 1, TID: 2}, {PID: 1, TID: 3}}
}
func (*toy) Description(gdbstub.ID) *arch.Description           { return hostarch.Arch(false).Describe() }
func (*toy) WriteRegisters(gdbstub.Thread, []int, []byte) error { return errReadOnly }
func (*toy) WriteMemory(gdbstub.ID, arch.Addr, []byte) error    { return errReadOnly }
func (*toy) Wake()                                              {}
func (*toy) Interrupt() error                                   { return nil }
func (*toy) Pause() error                                       { return nil }
func (t *toy) Abilities() *gdbstub.Abilities                    { return &t.abilities }

func (*toy) ReadRegisters(_ gdbstub.Thread, numbers []int) ([]byte, error) {
	return make([]byte, hostarch.Arch(false).Describe().Size(numbers...)), nil
}

// ReadMemory shows the digits 1 to 9, over and over, and a needle across the end of the first packet's worth.
func (*toy) ReadMemory(_ gdbstub.ID, addr arch.Addr, buffer []byte) (int, error) {
	for i := range buffer {
		at := addr + arch.Addr(i)
		if buffer[i] = '1' + byte(at%9); at-0x1fffd < 6 {
			buffer[i] = "needle"[at-0x1fffd]
		}
	}
	return len(buffer), nil
}

func (t *toy) Resume(actions map[gdbstub.Thread]gdbstub.Action) error {
	for thread, action := range actions {
		if action.Signal != 0 {
			t.stops = append(t.stops, gdbstub.Stop{Reason: gdbstub.Signalled, Thread: thread, Signal: action.Signal})
		}
	}
	return nil
}

func (t *toy) Wait() (gdbstub.Stop, bool, error) {
	stop := t.stops[0]
	t.stops = t.stops[1:]
	return stop, true, nil
}

func (t *toy) Reverse(thread gdbstub.Thread, _, alone bool) error {
	reason := map[bool]gdbstub.Reason{false: gdbstub.HistoryBegin, true: gdbstub.Stepped}[alone]
	t.stops = append(t.stops, gdbstub.Stop{Reason: reason, Thread: thread})
	return nil
}

func serve(t *testing.T, target gdbstub.Target) *testenv.Client {
	listener, err := net.Listen("unix", t.TempDir()+"/s")
	if err != nil {
		t.Fatal(err)
	}
	served := make(chan error, 1)
	go func() {
		conn, err := listener.Accept()
		if err == nil {
			err = errors.Join(gdbstub.NewServer(target, gdbstub.Options{}).Serve(conn), conn.Close())
		}
		served <- errors.Join(err, listener.Close())
	}()
	t.Cleanup(func() {
		if err := <-served; err != nil {
			t.Error(err)
		}
	})
	return testenv.Dial(t, "unix", listener.Addr().String(), "")
}

func TestFeaturesFollowFromAbilities(t *testing.T) {
	client := serve(t, new(toy))
	if features := client.Ask("qSupported"); strings.Contains(features, "Reverse") || strings.Contains(features, "swbreak") {
		t.Errorf("a bare target announces %s", features)
	}
	for _, packet := range []string{"bs", "Z0,0,1", "QNonStop:1", "vRun;", "qTStatus", "qXfer:auxv:read::0,1", "vFile:close:0"} {
		client.Expect(packet, "")
	}
	client.Expect("qfThreadInfo", "m1,2,3")
	client.Expect("M0,1:00", "E01")
}

func TestMemoryQueries(t *testing.T) {
	client := serve(t, new(toy))
	client.Expect("qCRC:0,9", "C376e6e7") // the check value of CRC-32/MPEG-2
	client.Expect("qSearch:memory:0;40000;needle", "1,1fffd")
	client.Expect("qSearch:memory:0;20002;needle", "0")
	if size := len(client.Ask("m0,ffffffffffffffff")); size != 0x20000 {
		t.Errorf("a huge read gave %d digits, want one full packet", size)
	}
}

func TestSignalsKeepTheirNumbers(t *testing.T) {
	client := serve(t, new(toy))
	for _, signal := range []string{"0a", "14", "1e", "2d", "4b", "4d", "4e"} {
		client.Expect("vCont;C"+signal+":2;c", "T"+signal+".*thread:2;")
	}
}

func TestWhichThreadGoesBackwards(t *testing.T) {
	target := new(toy)
	target.abilities.Reverser = target
	client := serve(t, target)
	client.Expect("qSupported", ".*ReverseStep\\+;ReverseContinue\\+.*")
	for _, packet := range []string{"Hg2", "T3", "Hc-1"} {
		client.OK(packet)
	}
	client.Expect("bs", "T05replaylog:begin;.*thread:3;")
	client.OK("Hc2")
	client.Expect("bs", "T0506:.*thread:2;")
}

// changing is an inspector whose siginfo is all a's, then all b's, and so on.
type changing struct {
	gdbstub.Inspector
	reads byte
}

func (c *changing) Siginfo(gdbstub.Thread) ([]byte, error) {
	c.reads++
	return bytes.Repeat([]byte{'a' - 1 + c.reads}, 8), nil
}

func TestPartsOfAnObjectAgreeUntilAnotherPacket(t *testing.T) {
	client := serve(t, &toy{abilities: gdbstub.Abilities{Inspector: new(changing)}})
	client.Expect("qXfer:siginfo:read::0,2", "maa")
	client.Expect("qXfer:siginfo:read::2,2", "maa")
	client.Expect("vCont;C0a:2;c", "T0a.*")
	client.Expect("qXfer:siginfo:read::4,9", "lbbbb")
}
