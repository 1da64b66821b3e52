package stubtest

import (
	"bufio"
	"fmt"
	"io"
	"net"
	"regexp"
	"strings"
	"sync/atomic"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/backstep-dev/backstep/ptrace"
	"github.com/backstep-dev/backstep/test/testenv"
)

const delicateSource = "testdata/delicate.c"

// cutter carries connections to a stub, and can break one just after a packet that changes the program.
type cutter struct {
	address string
	// left counts down those packets. The one that makes it 0 is the last.
	left atomic.Int32
}

// changes leaves out most registers, since gdb restores over a hundred, one at a time.
var changes = regexp.MustCompile(`\$(P([57]|10)=|[GMX]|vCont;|qXfer:siginfo:write|Q(Save|Restore)Reg|[cs]#)`)

func (f fixture) cutter(stub *testenv.Stub) *cutter {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	f.must(err)
	f.Cleanup(func() { _ = listener.Close() })
	c := &cutter{address: listener.Addr().String()}
	go func() {
		for client, err := listener.Accept(); err == nil; client, err = listener.Accept() {
			if server, err := net.Dial("tcp", stub.Address); err == nil {
				c.carry(client, server.(*net.TCPConn))
			}
			_ = client.Close()
		}
	}()
	return c
}

func (c *cutter) carry(client net.Conn, server *net.TCPConn) {
	replied := make(chan struct{})
	go func() { _, _ = io.Copy(client, server); _ = server.Close(); close(replied) }()
	for in := bufio.NewReaderSize(client, 1<<16); ; {
		if _, err := in.Peek(1); err != nil {
			break
		}
		data, _ := in.Peek(in.Buffered()) // the client awaits a reply to each packet
		_, err := server.Write(data)
		if err != nil || changes.Match(data) && c.left.Add(-1) == 0 {
			break
		}
		_, _ = in.Discard(len(data))
	}
	_ = server.CloseWrite()
	<-replied
}

func expectWell(program *testenv.Process) {
	program.Send("")
	program.Expect("well")
}

// cutEverywhere runs a gdb command again and again in an attached process, and cuts it one packet later each time.
func (f fixture) cutEverywhere(settings, prepare, command string) {
	program := f.compile(delicateSource, "-static")
	process := testenv.Start(f, program)
	process.Expect("ready")
	stub := f.stub("--attach", fmt.Sprint(process.Pid))
	line := f.cutter(stub)
	for packets := int32(1); ; packets++ {
		gdb := testenv.StartGDB(f, f.gdb(f), program) // anew, since it often does not survive the cut
		f.must(unix.Prlimit(gdb.Pid, unix.RLIMIT_CORE, new(unix.Rlimit), nil))
		gdb.Script(settings)
		gdb.Do("target remote "+line.address, "Remote debugging using")
		gdb.Script(prepare)
		line.left.Store(packets)
		gdb.Send(command + "\ndisconnect")
		stub.Expect("waits for another")
		whole := line.left.Swap(0) > 0
		_ = gdb.Kill() // it may have crashed
		f.awaitStatus(ptrace.TID(process.Pid), "is untraced", untraced)
		if expectWell(process); whole {
			if packets < 4 {
				f.Errorf("%s took only %d packets", command, packets-1)
			}
			return
		}
	}
}

var halfDoneSetups = []setup{setups[0], setups[1], setups[4], {"recorded", []string{"--record=full"}, testenv.GDB, nil}}

func TestConnectionLostInADisplacedStep(t *testing.T) {
	places := map[string]string{"gdb": "load call branch syscall", "gdb18": "load", "i386": "call", "recorded": "call"}
	for _, s := range halfDoneSetups {
		for place := range strings.FieldsSeq(places[s.name]) {
			t.Run(s.name+"/"+place, func(t *testing.T) {
				t.Parallel()
				mode := "set non-stop on"
				if s.name == "recorded" {
					mode = "set displaced-stepping on"
				}
				fixture{t, s}.cutEverywhere(mode, fmt.Sprintf("thread 1\nbreak *&at_%s\ncontinue => Breakpoint", place), "stepi")
			})
		}
	}
}

func TestConnectionLostInACall(t *testing.T) {
	for _, s := range halfDoneSetups {
		t.Run(s.name, func(t *testing.T) {
			t.Parallel()
			text := "(char *) &seven"
			if s.name == "gdb" {
				text = `"text"` // for which gdb calls malloc, in the midst of preparing the call
			}
			fixture{t, s}.cutEverywhere("set language c", "tbreak *&at_call\ncontinue => one_round", "print locking(1, "+text+")")
		})
	}
}

func TestDetachingInsideACall(t *testing.T) {
	for name, script := range map[string]string{
		"at a breakpoint": "break usleep thread 1\nprint locking(1, \"a\") => stopped while in a function",
		"nested":          "break locking\nprint locking(1, \"a\") => stopped while\nprint locking(2, \"b\") => stopped while",
		"crashed":         "print crashing() => SIGSEGV",
		"endless":         "break pause\nprint endless() => stopped while",
	} {
		t.Run(name, func(t *testing.T) {
			f := plain(t)
			program := f.compile(delicateSource, "-static")
			process := testenv.Start(f, program)
			process.Expect("ready")
			stub := f.stub("--once --attach", fmt.Sprint(process.Pid))
			f.connect(stub, program).Script("tbreak *&at_call\ncontinue\n" + script + "\ndetach")
			expectWell(process)
			if gaveUp := strings.Contains(stub.Output(), "has not returned"); gaveUp != (name == "endless") {
				t.Errorf("the stub printed %q", stub.Output())
			}
		})
	}
}

func TestNextClientSeesAnAbandonedCallEnd(t *testing.T) {
	inEachSetup(t, func(f fixture) {
		program := f.compile(delicateSource, "-static")
		stub := f.stub("", program)
		f.connect(stub, program).Script(`
			tbreak *&at_call
			continue
			break locking
			print locking(1, "a") => stopped while in a function
			disconnect`)
		f.connect(stub, program).Script(`
			continue => back where it was
			print $pc == &at_call => = 1
			detach`)
		expectWell(stub.Process)
	})
}

func TestChangesAfterACallOutlastTheClient(t *testing.T) {
	inEachSetup(t, func(f fixture) {
		program := f.compile(delicateSource, "-static")
		stub := f.stub("", program)
		f.connect(stub, program).Script("tbreak *&at_call\ncontinue\nprint locking(1, \"a\") => = 98\nset $ebx = 77\ndisconnect")
		f.connect(stub, program).Script("print $ebx => = 77")
	})
}

func TestLLDBVanishesInACall(t *testing.T) {
	f := plain(t)
	program := f.compile(delicateSource, "-static")
	process := testenv.Start(f, program)
	process.Expect("ready")
	stub := f.stub("--once --attach", fmt.Sprint(process.Pid))
	lldb := testenv.Start(f, testenv.LLDB(f), "--no-lldbinit", program, "-o", "gdb-remote "+stub.Address, "-o", "b usleep", "-o", "b one_round",
		"-o", "br disable 1", "-o", "continue", "-o", "br enable 1", "-o", `expression -i0 -- locking(1, "a")`)
	lldb.Expect("Execution was interrupted")
	f.must(lldb.Kill())
	stub.ExpectExit(0)
	expectWell(process)
}
