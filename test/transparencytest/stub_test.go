package transparencytest

import (
	"cmp"
	"fmt"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/backstep-dev/backstep/test/testenv"
)

// The numbers of signals in the remote protocol.
const (
	remoteSIGINT  = 2
	remoteSIGTRAP = 5
	remoteSignals = 0x97
)

// renumbered has the deadly signals that Linux numbers otherwise.
var renumbered = map[uint64]unix.Signal{10: unix.SIGBUS, 12: unix.SIGSYS, 30: unix.SIGUSR1, 31: unix.SIGUSR2}

// passSignals leaves the client only the two signals that gdb keeps for itself.
func passSignals(client *testenv.Client) {
	var numbers []string
	for n := 1; n < remoteSignals; n++ {
		if n != remoteSIGINT && n != remoteSIGTRAP {
			numbers = append(numbers, fmt.Sprintf("%x", n))
		}
	}
	client.OK("QPassSignals:" + strings.Join(numbers, ";"))
}

// resume continues the program, and hands it each signal that it stops for. It returns the reply that is no such stop.
func resume(client *testenv.Client) string {
	passSignals(client)
	reply := client.Ask("vCont;c")
	for strings.HasPrefix(reply, "T") && !strings.Contains(reply, "replaylog:") {
		_, rest, _ := strings.Cut(reply, "thread:")
		thread, _, _ := strings.Cut(rest, ";")
		if strings.Contains(reply, "exec:") {
			reply = client.Ask("vCont;c")
		} else {
			reply = client.Ask(fmt.Sprintf("vCont;C%s:%s;c", reply[1:3], thread))
		}
	}
	return reply
}

// rewind goes back from the program's end to the beginning, which checks every segment, and then lets the program end.
func rewind(r *run, client *testenv.Client) string {
	for reply := ""; !strings.Contains(reply, "replaylog:begin"); {
		reply = client.Ask("bc")
		if !strings.HasPrefix(reply, "T") {
			r.Fatalf("going back gave %.100q: %s", reply, client.Console)
		}
	}
	reply := resume(client)
	for range 2 {
		if strings.Contains(reply, "replaylog:end") {
			reply = resume(client)
		}
	}
	if strings.Contains(client.Console, "differs") {
		r.Errorf("the stub said: %s", client.Console)
	}
	return reply
}

func launchByStub(option string) func(*run) int {
	return func(r *run) int {
		stub := r.start(r.backstep, option, "--once", "unix:"+r.path("socket"), r.executable)
		testenv.Eventually(r, "the stub listens", func() bool { return strings.Contains(r.read("messages"), "Listening on") })
		client := r.dialAsOwner(r.path("socket"), "exec-events+")
		client.Ask("?")
		reply := resume(client)
		if strings.Contains(reply, "replaylog:end") {
			reply = rewind(r, client)
		}
		testenv.Must(r, client.Close())
		r.wait(stub)
		number, _, _ := strings.Cut(reply[1:], ";")
		status, err := strconv.ParseUint(number, 16, 8)
		if err != nil || reply[0] != 'W' && reply[0] != 'X' {
			r.Fatalf("the stub replied %.100q: %s", reply, client.Console)
		}
		if reply[0] == 'X' {
			return 128 + int(cmp.Or(renumbered[status], unix.Signal(status)))
		}
		return int(status)
	}
}

func attachStub(option string) attacher {
	return func(r *run, pid int) func() {
		stub := testenv.StartStub(r, []string{option, "--once", "--attach"}, strconv.Itoa(pid))
		client := testenv.Dial(r, "tcp", stub.Address, "")
		client.Ask("?")
		passSignals(client)
		client.Send("vCont;c")
		return func() {
			client.SendRaw("\x03")
			client.ExpectReply("T02.*")
			client.OK("D")
			testenv.Must(r, client.Close())
			stub.ExpectExit(0)
		}
	}
}
