package faulttest

import (
	"bytes"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/backstep-dev/backstep/linux/procfs"
	"github.com/backstep-dev/backstep/ptrace"
	"github.com/backstep-dev/backstep/test/testenv"
)

// newNoisyRun has a program that takes a count of rounds, and the KiB of random input for each.
func newNoisyRun(t *testing.T) *run {
	t.Parallel()
	return newRun(t, testenv.Compile(t, "testdata/noisy.c"), 0)
}

// shell runs a script in which $B is backstep and $P the program, and checks what it prints.
func (r *run) shell(script, want string) {
	r.Helper()
	sh := r.start("env", "B="+r.binary, "P="+r.program, "sh", "-c", script)
	r.eventually("the script ends", sh.Ended)
	if !regexp.MustCompile("(?s)" + want).MatchString(sh.Output()) {
		r.Errorf("%s\ndid not print %s", script, want)
	}
}

func (r *run) read(name string) []byte {
	contents, err := os.ReadFile(filepath.Join(r.dir, name))
	r.must(err)
	return contents
}

func TestNoOutputOverwritesAnInput(t *testing.T) {
	r := newNoisyRun(t)
	r.shell(`cp $P prog; cp $P library; ln prog hard; ln -s prog soft; echo data >data; echo 'x = 1' >script; $B record -o rec ./prog 1 1`, "replays it")
	before := map[string][]byte{}
	for _, name := range []string{"prog", "library", "data", "script", "rec"} {
		before[name] = r.read(name)
	}
	for _, command := range []string{
		"$B record -o hard ./prog 1 1",
		"$B record -o library ./prog 1 1",
		"$B record -o data cat ./data",
		"$B record -o data cat <data",
		"$B trace -b turn -o soft ./prog 1 1",
		"$B trace -b turn --script script -o ./script ./prog 1 1",
		"$B trace -b turn --from rec -o ../work/rec",
		"$B trace -b turn --from rec >>rec",
		"exec 3<data; $B trace -b turn -o data -p $$ 3<&-; :",
		"$B decode --packets rec >>rec",
		"$B replay --list rec >>rec",
		"$B replay --debug-file rec - rec",
		"$B --debug-file=soft - ./prog",
	} {
		r.shell(command, "would overwrite")
	}
	for name, contents := range before {
		if !bytes.Equal(r.read(name), contents) {
			t.Errorf("%s has changed", name)
		}
	}
}

func TestOlderRecordingStaysUntilTheNewOneIsWhole(t *testing.T) {
	r := newNoisyRun(t)
	r.useSmallDisk()
	r.shell("$B record -o rec $P 1 1", "replays it")
	older := r.read("rec")
	r.shell("$B record -o rec $P 40 1024", `rec\.part .* is cut short, so the older rec stays`)
	r.shell("$B replay --list rec.part; rm rec.part", "cut short")
	fillDisk(r)
	r.shell("$B record -o rec $P 1 1; rm filler; ls", "nothing was recorded.*\nrec\n$")

	recorder := r.start(r.binary, "record", "-o", "rec", r.program, "1000000000", "0")
	r.eventually("the partial file opens", func() bool { return exec.Command(r.binary, "replay", "--list", r.dir+"/rec.part").Run() == nil })
	r.must(recorder.Kill())
	r.eventually("the recorder ends", recorder.Ended)
	if !bytes.Equal(r.read("rec"), older) {
		t.Error("the older recording has changed")
	}
	r.shell("$B record -o rec $P 2 1; $B trace -b turn --from rec | grep -c turn; ls", "\n2\nrec\nrec.part\n$")
}

func TestStandardStreamsAsOutputs(t *testing.T) {
	r := newNoisyRun(t)
	r.shell("$B record -o - $P 1 1 | wc -c", "program's output goes there too.*\n0\n$")
	r.shell("$B record -o /dev/stdout $P 1 1 >rec; wc -c <rec", "program's output goes there too.*\n0\n$")
	r.shell("$B record -o /dev/stderr $P 1 1", "messages go there too")
	r.shell("$B record --until-failure -o /dev/fd/3 $P 1 1 3>&1 >/dev/null | cat", "cannot take back")
	r.shell("$B record -o /dev/fd/3 $P 1 1 3>&1 >/dev/null | cat >rec; $B replay --list rec", "is whole.*exited with status 0")
	r.shell("echo first >log; $B trace -b turn -o /dev/stdout $P 1 1 >>log; cat log", "first\n.*(turn.*done|done.*turn)")
	testenv.AttachToAny(t)
	r.shell("$P 1000000000 0 >/dev/null & p=$!; until [ /proc/$p/exe -ef $P ]; do sleep 0.1; done; "+
		"$B record -o - -p $p >new & until [ -s new ]; do sleep 0.1; done; kill $!; wait $!; kill $p; $B replay --list new",
		"is whole.*noisy")
}

func (r *run) makeFIFO() string {
	path := filepath.Join(r.dir, "fifo")
	r.must(unix.Mkfifo(path, 0o600))
	return path
}

func waitsForReader(pid int) bool {
	threads, _ := procfs.Threads(ptrace.TID(pid))
	for _, tid := range threads {
		if strings.HasPrefix(procText(tid, "syscall"), fmt.Sprint(unix.SYS_OPENAT, " ")) {
			return true
		}
	}
	return false
}

func TestLateReaderGetsEverything(t *testing.T) {
	testenv.AttachToAny(t) // which reading another process's system call needs
	r := newNoisyRun(t)
	fifo := r.makeFIFO()
	for _, command := range [][]string{{"record"}, {"trace", "-b", "turn"}} {
		argv := append(append([]string{r.binary}, command...), "-o", fifo, r.program, "3", "1")
		backstep := r.start(argv...)
		r.eventually("it waits for a reader", func() bool { return waitsForReader(backstep.Pid) })
		r.shell("cat fifo >"+command[0], "")
		backstep.ExpectExit(0)

		backstep = r.start(argv...)
		r.eventually("it waits for a reader", func() bool { return waitsForReader(backstep.Pid) })
		r.must(backstep.Signal(unix.SIGTERM))
		r.eventually("it gives up", backstep.Ended)
	}
	r.shell("grep -c turn trace; $B trace -b turn --from record | grep -c turn", "^3\n.*3\n$")
}

// stalledFIFO returns a FIFO that is full, and its reader.
func (r *run) stalledFIFO() (string, *os.File) {
	path := r.makeFIFO()
	reader, err := os.OpenFile(path, os.O_RDONLY|unix.O_NONBLOCK, 0)
	r.must(err)
	r.Cleanup(func() { r.must(reader.Close()) })
	fd, err := unix.Open(path, unix.O_WRONLY|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
	r.must(err)
	for err == nil {
		_, err = unix.Write(fd, bytes.Repeat([]byte("\n"), 4096))
	}
	r.must(unix.Close(fd))
	return path, reader
}

// attachToNoise starts a script that is to exec backstep, and returns once that traces the program, whose id is $1.
func (r *run) attachToNoise(kibibytes, script string) {
	testenv.AttachToAny(r)
	r.attached = r.start(r.program, "0", kibibytes)
	r.attached.Expect("ready")
	r.pid = ptrace.TID(r.attached.Pid)
	r.backstep = r.start("sh", "-c", script, r.binary, fmt.Sprint(r.pid))
	r.eventually("it has attached", r.isTraced)
}

func (r *run) isTraced() bool {
	status, err := procfs.ReadStatus(r.pid)
	return err == nil && status.Tracer != 0
}

// advance has the program do some rounds.
func (r *run) advance(rounds int) {
	r.attached.Send(fmt.Sprint(rounds))
	r.attached.Expect("done")
}

func TestStalledRecordingLetsTheProcessGo(t *testing.T) {
	r := newNoisyRun(t)
	r.stalledFIFO()
	r.attachToNoise("1024", `exec "$0" record -o fifo -p $1`)
	r.advance(100)
	r.backstep.Expect("recording has stopped.*stalled")
	r.backstep.ExpectExit(0)
	r.advance(1)
}

func TestStalledTraceCountsItsLoss(t *testing.T) {
	const rounds, sites = 40_000, 4
	r := newNoisyRun(t)
	_, reader := r.stalledFIFO()
	r.attachToNoise("0", `exec "$0" trace --engine=ptrace -b turn -b turn+0 -b turn/1 -b noisy:turn -o fifo -p $1`)
	r.backstep.Expect("engine ptrace")
	for range 16 {
		r.advance(rounds / 16)
	}
	r.must(r.attached.Stdin.Close())
	text, err := io.ReadAll(reader)
	r.must(err)
	var lost int
	_, err = fmt.Sscan(r.backstep.Expect(`(\d+) events were lost`)[1], &lost)
	r.must(err)
	if hits := bytes.Count(text, []byte(" ptrace ")); hits+lost != rounds*sites || !bytes.Contains(text, []byte(" hits lost")) {
		t.Errorf("%d hits and %d lost of %d", hits, lost, rounds*sites)
	}
}

func TestSIGTERMEndsAStalledBackstep(t *testing.T) {
	for name, script := range map[string]string{
		"recording":          `exec "$0" record -o fifo -p $1`,
		"trace and messages": `exec "$0" trace --engine=ptrace -b turn -p $1 >fifo 2>&1`,
	} {
		t.Run(name, func(t *testing.T) {
			r := newNoisyRun(t)
			r.stalledFIFO()
			r.attachToNoise("1", script)
			r.advance(10)
			r.must(r.backstep.Signal(unix.SIGTERM))
			r.eventually("backstep ends", r.backstep.Ended)
			r.advance(1)
		})
	}
}

// The client asks for far more than the connection holds, and reads none of it. The log is not read either.
func TestStalledClientDoesNotHoldUpTheProcess(t *testing.T) {
	testenv.AttachToAny(t)
	r := newNoisyRun(t)
	fifo, _ := r.stalledFIFO()
	r.attached = r.start(r.program, "0", "0")
	r.attached.Expect("ready")
	socket := filepath.Join(t.TempDir(), "stub")
	r.backstep = r.start(r.binary, "--debug=all", "--debug-file", fifo, "--attach", "unix:"+socket, fmt.Sprint(r.attached.Pid))
	r.backstep.Expect("Listening")
	client := testenv.Dial(t, "unix", socket, "")
	client.OK("QNonStop:1")
	for range 500 {
		client.SendRaw(testenv.Frame("qXfer:features:read:target.xml:0,ffff"))
	}
	client.SendRaw(testenv.Frame("vCont;c"))
	r.advance(1)
	r.must(r.backstep.Signal(unix.SIGTERM))
	r.backstep.ExpectExit(0)
}
