package stubtest

import (
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/backstep-dev/backstep/linux/osdata"
	"github.com/backstep-dev/backstep/test/testenv"
)

// The command lines that need no other process are scripts, in test/clitest.
func TestWhatIsInUseIsNamed(t *testing.T) {
	f := plain(t)
	taken, err := net.Listen("tcp", "127.0.0.1:0")
	f.must(err)
	defer func() { f.must(taken.Close()) }()
	_, traced := f.service()
	f.stub("--attach", fmt.Sprint(traced.Pid))
	for line, want := range map[string]string{
		taken.Addr().String() + " true":        `Can't bind address: Address already in use\.\n`,
		fmt.Sprint("--attach :0 ", traced.Pid): "traced",
	} {
		stub := testenv.Start(t, testenv.Backstep(t), strings.Fields(line)...)
		stub.Expect(want)
		stub.ExpectExit(1)
	}
}

func TestArgumentsReachTheProgram(t *testing.T) {
	f := plain(t)
	program := f.compile(valuesSource)
	for options, want := range map[string]string{
		"":                                "arg <--once>\narg <$PROBE>\nPROBE <>",
		"--no-startup-with-shell":         "arg <--once>\narg <$PROBE>\nPROBE <>",
		"--wrapper env PROBE=1 -- --once": "arg <--once>\narg <$PROBE>\nPROBE <1>",
		"--no-escape-args":                "arg <--once>\nPROBE <>",
	} {
		stub := f.stub(options, program, "--once", "$PROBE")
		client := f.dial(stub, "")
		client.Expect("c", "W03")
		f.must(client.Close())
		if stub.ExpectExit(0); !strings.Contains(stub.Output(), want) {
			t.Errorf("with %q, the output lacks %q", options, want)
		}
	}
}

func TestStdio(t *testing.T) {
	inEachSetup(t, func(f fixture) {
		program := f.compile(valuesSource)
		gdb := testenv.StartGDB(f, f.gdb(f), program)
		gdb.Script(fmt.Sprintf("target remote | %s %s - %s\ncontinue => exited with code 03",
			testenv.Backstep(f), strings.Join(f.options, " "), program))
	})
}

func TestUnixSocket(t *testing.T) {
	f := plain(t)
	path := filepath.Join(t.TempDir(), "s")
	start := func() *testenv.Process { return testenv.Start(t, testenv.Backstep(t), "--multi", "unix:"+path) }
	killed := start()
	killed.Expect("Listening on")
	start().Expect("address already in use")
	f.must(killed.Kill())
	killed.ExpectExit(-1)

	stub := start()
	stub.Expect("Listening on")
	testenv.Dial(t, "unix", path, "").OK(fmt.Sprintf("qRcmd,%x", "exit"))
	stub.ExpectExit(0)
	if _, err := os.Lstat(path); err == nil {
		t.Error("the socket is left behind")
	}
}

// terminal returns both ends of a new pseudo-terminal.
func (f fixture) terminal() (master *os.File, device string) {
	master, err := os.OpenFile("/dev/ptmx", os.O_RDWR|unix.O_NOCTTY, 0)
	testenv.Need(f, err)
	f.Cleanup(func() { f.must(master.Close()) })
	f.must(unix.IoctlSetPointerInt(int(master.Fd()), unix.TIOCSPTLCK, 0))
	number, err := unix.IoctlGetInt(int(master.Fd()), unix.TIOCGPTN)
	f.must(err)
	return master, fmt.Sprint("/dev/pts/", number)
}

func TestSerialDevice(t *testing.T) {
	f := plain(t)
	program := f.compile(valuesSource)
	stubEnd, stubDevice := f.terminal()
	gdbEnd, gdbDevice := f.terminal()
	stub := testenv.Start(t, testenv.Backstep(t), "--record=off", stubDevice, program)
	stub.Expect("Remote debugging using /dev/pts")
	line, err := os.OpenFile(gdbDevice, os.O_RDWR|unix.O_NOCTTY, 0) // keeps the master readable
	f.must(err)
	defer func() { f.must(line.Close()) }()
	go func() { _, _ = io.Copy(stubEnd, gdbEnd) }()
	go func() { _, _ = io.Copy(gdbEnd, stubEnd) }()
	testenv.StartGDB(t, f.gdb(t), program).Script("target remote " + gdbDevice + `
		break add if n == 5
		continue => n=5
		show remote noack-packet => currently disabled
		detach => detached`)
	stub.ExpectExit(0)
}

func TestPortAloneMeansLoopback(t *testing.T) {
	f := plain(t)
	stub := testenv.Start(t, testenv.Backstep(t), "--multi", ":0")
	port := stub.Expect(`(?s)give 0\.0\.0\.0:.*Listening on port (\d+)`)[1]
	var hosts []string
	for _, socket := range append(osdata.Sockets("tcp"), osdata.Sockets("tcp6")...) {
		if socket.State == "LISTEN" && fmt.Sprint(socket.Local.Port()) == port {
			hosts = append(hosts, socket.Local.Addr().String())
		}
	}
	if got := strings.Join(hosts, " "); got != "127.0.0.1 ::1" && got != "127.0.0.1" {
		t.Fatalf("it listens on %q", got)
	}
	for _, host := range hosts {
		f.must(testenv.Dial(t, "tcp", net.JoinHostPort(host, port), "").Close())
	}
}

// isolated starts a command in namespaces of its own, where it has no network.
func (f fixture) isolated(path string, args ...string) *testenv.Process {
	f.Helper()
	unshare, options := testenv.Tool(f, "unshare", "util-linux"), []string{"--mount", "--net"}
	if os.Geteuid() != 0 {
		options = append(options, "--map-root-user")
	}
	if output, err := exec.Command(unshare, append(options, "true")...).CombinedOutput(); err != nil {
		testenv.Unavailable(f, "cannot create namespaces: %s", output)
	}
	return testenv.Start(f, unshare, append(append(options, path), args...)...)
}

func TestOpeningToTheNetworkWarns(t *testing.T) {
	plain(t).isolated(testenv.Backstep(t), "--multi", "0.0.0.0:0").Expect("(?s)Warning: .* can run any program.*Listening on port")
}

func TestFilesAreThoseOfTheProcess(t *testing.T) {
	f := plain(t)
	dir := t.TempDir()
	const script = `mount -t tmpfs none "$1" && echo inside >"$1/file" && ln -s "$1/file" "$1/link" && exec "$2"`
	service := f.isolated("sh", "-c", script, "sh", dir, f.compile(serviceSource))
	service.Expect("ready")
	client := f.dial(f.stub("--once --attach", fmt.Sprint(service.Pid)), "")
	open := fmt.Sprintf("vFile:open:%x,0,0", dir+"/link")
	client.Expect(open, "F-1,2")
	client.Expect(fmt.Sprintf("vFile:setfs:%x", service.Pid), "F0")
	client.Expect("vFile:pread:"+client.Expect(open, "F([0-9a-f]+)")[1]+",100,0", "F7;inside\n")
	client.Expect(fmt.Sprintf("vFile:readlink:%x", dir+"/link"), "F.*;.*/file")
	client.Expect(fmt.Sprintf("vFile:lstat:%x", dir+"/link"), "F40;.*")
}

func TestAnotherUserIsTurnedAway(t *testing.T) {
	f := plain(t)
	if os.Geteuid() != 0 {
		testenv.Unavailable(t, "only root can connect as another user")
	}
	stub := f.stub("--multi --once")
	script := "exec 3<>/dev/tcp/" + strings.Replace(stub.Address, ":", "/", 1) + " && cat <&3"
	stranger := exec.Command(testenv.Tool(t, "bash", "bash"), "-c", script)
	stranger.Dir, stranger.SysProcAttr = "/", &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: 65534, Gid: 65534}}
	testenv.StartCommand(t, stranger).ExpectExit(0)
	stub.Expect("Refused a connection .* user 65534")
	f.dial(stub, "").Expect("?", "W00")
}
