package record_test

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/backstep-dev/backstep/test/testenv"
)

func family(t testing.TB) string { return testenv.Compile(t, "testdata/family.c", "-w") }

func partLines(t testing.TB, path string, patterns ...string) []string {
	t.Helper()
	return strings.Split(strings.TrimSpace(finish(t, start(t, "replay", "--list", path), 0, patterns...)), "\n")
}

// inEachDebugger starts `backstep debug` with the system's gdb, and with gdb 18.
func inEachDebugger(t *testing.T, script string, args ...string) {
	for name, find := range map[string]func(testing.TB) string{"system": testenv.GDB, "18": testenv.GDB18} {
		t.Run(name, func(t *testing.T) {
			options := []string{"debug", "--gdb", find(t), "--gdb-arg=-nx"}
			for _, setting := range []string{"confirm off", "pagination off", "width 0", "debug-file-directory", "debuginfod enabled off", "breakpoint pending on"} {
				options = append(options, "--gdb-arg=-iex", "--gdb-arg=set "+setting)
			}
			gdb := &testenv.Debugger{Process: start(t, append(options, args...)...)}
			gdb.Do("set prompt <<gdb>>")
			gdb.Script(script)
		})
	}
}

func TestCrashedWorker(t *testing.T) {
	path := newPath(t)
	finish(t, start(t, "record", "-o", path, "--", family(t), "workers"), 0, `process \d+ \(family\S*\) was ended by SIGSEGV\n`)
	partLines(t, path, `\*  4 [^\n]*SIGSEGV.*   5 [^\n]*status 1`)
	if values, output := marks(t, path, "--part", "all", "-b", "plan", "--stack"); strings.Join(values, "") != "01122334" || strings.Count(output, " workers") != 8 {
		t.Errorf("all the parts have %v", values)
	}
	finish(t, start(t, "trace", "--from", path, "--part", "all", "-b", "nowhere"), 1, "no part has .*nowhere")
	inEachDebugger(t, `
		print job => = 3
		break plan
		reverse-continue => now in part 1.*plan \(n=2\)
		print job => = -1
		when => moment 1@
		undo => libc.so
		when => moment 4@
		delete
		last planned => from 101 to 102
		break mark
		continue => now in part 4.*mark \(n=3\)
		delete
		tbreak 21
		reverse-continue => child == 0
		reverse-next => now in part 1.*fork\(\)
		next => now in part 4.*child == 0
		parts => 1  running.*3  over.*\*  4  running[^\n]*forked from part 1.*5  to come
		part 2 => It had ended by then
		print job => = 1
		part 1 => In part 1
		python print(gdb.selected_thread().ptid[1] != gdb.selected_inferior().pid, len(gdb.selected_inferior().threads())) => True 1
		print planned => = 102
		part 4 => child == 0
		part 9 => no part "9"
		part 1
		break plan
		continue => plan \(n=3\)`, "--from", path, "--at", "crash")
}

func TestAcrossAnExec(t *testing.T) {
	command := []string{"--", family(t), "relay", story(t), "noise", "2"}
	t.Run("recording", func(t *testing.T) {
		inEachDebugger(t, `
			print counter => = 2
			break plan
			reverse-continue => now in part 2.*now in part 1.*plan \(n=0\)
			delete
			break mark
			continue => now in part 2.*mark \(n=1\) at [^\n]*family.c
			continue => now in part 3.*mark \(n=1\) at [^\n]*story.c
			delete
			last counter => No earlier change|history begins with
			part 1 => In part 1
			print word => "hello
			sender => sent by this write.*In part 2
			backtrace => relay
			print job => = 1
			sender => has read nothing
			undo
			undo => story.c
			record goto begin
			reverse-stepi => another program is beyond this exec
			reverse-stepi => now in part 2
			backtrace => relay
			record goto 3@999999999999 => outside the history
			print job => = 1`, "--from", record(t, 0, command...), "--part", "3", "--at", "end")
	})
	t.Run("live", func(t *testing.T) {
		inEachDebugger(t, `
			set follow-fork-mode child
			break mark
			continue => mark \(n=1\) at [^\n]*family.c
			continue => mark \(n=1\) at [^\n]*story.c
			parts => \*  1 [^\n]*exec from part 3.*2  over.*3  over[^\n]*forked from part 2
			break plan
			reverse-continue => now in part 3.*mark \(n=1\) at [^\n]*family.c
			reverse-continue => now in part 2.*plan \(n=0\)
			print job => = -1
			continue => now in part 3.*mark \(n=1\) at [^\n]*family.c
			continue => now in part 1.*mark \(n=1\) at [^\n]*story.c
			continue => mark \(n=2\)
			part 2 => It had ended
			backtrace => relay
			kill => killed`, command...)
	})
}

func TestDaemon(t *testing.T) {
	path, gate := newPath(t), filepath.Join(t.TempDir(), "gate")
	finish(t, start(t, "record", "-o", path, "--", family(t), "background", gate), 0, `run on in the background.*--wait`)
	must(t, os.WriteFile(gate, nil, 0o600))
	testenv.Eventually(t, "the daemon runs on", func() bool {
		_, err := os.Stat(gate)
		return err != nil
	})
	must(t, os.WriteFile(gate, nil, 0o600))
	finish(t, start(t, "record", "--wait", "-o", path, "--", family(t), "background", gate), 0, "was ended by SIGSEGV")
	partLines(t, path, `\*  2 [^\n]*SIGSEGV`)
}

func TestToolsAreLeftOut(t *testing.T) {
	compiler, path := filepath.Join(t.TempDir(), "x86_64-linux-gnu-clang-19"), newPath(t)
	program, err := os.ReadFile(story(t))
	must(t, err)
	must(t, os.WriteFile(compiler, program, 0o700))
	finish(t, start(t, "record", "-o", path, "--", "bash", "-c", `"$0" noise 0; (:); "$1" noise 0; :`, compiler, story(t)), 0, "build tools.*--children=all.*clang-19")
	if list := partLines(t, path, `\*  2 [^\n]*story`); len(list) != 2 {
		t.Errorf("the parts are %q", list)
	}
	partLines(t, record(t, 3, "--", compiler, "noise", "0"), "clang-19")
}

func TestAttachTakesInChildren(t *testing.T) {
	testenv.AttachToAny(t)
	path, server := newPath(t), testenv.Start(t, family(t), "crowd", "2")
	server.Expect("ready")
	recorder := start(t, "record", "-o", path, "-p", fmt.Sprint(server.Pid))
	recorder.Expect("recording process")
	server.Send("")
	finish(t, server, 0, "2 passed")
	finish(t, recorder, 0)
	if values, _ := marks(t, path, "--part", "3"); len(values) != 1 {
		t.Errorf("a child has %v", values)
	}
}

func TestOneHistoryForTheTree(t *testing.T) {
	const children, each = 4, 24 // MiB, of which one child could keep all
	path := newPath(t)
	recorder := start(t, "record", "--ring", "--history", "40M", "-o", path, "--", family(t), "gluttons", fmt.Sprint(children), fmt.Sprint(each))
	for range children {
		recorder.Expect("full")
	}
	must(t, recorder.Stdin.Close())
	finish(t, recorder, 0)
	kept := 0
	for part := range children {
		values, _ := marks(t, path, "--part", fmt.Sprint(part+1))
		kept += len(values)
	}
	if kept > 40 || kept == 0 {
		t.Errorf("the children have kept %d MiB of input", kept)
	}
}

func TestNginx(t *testing.T) {
	nginx, dir, path := testenv.Tool(t, "/usr/sbin/nginx", "nginx-light"), t.TempDir(), newPath(t)
	socket, user := filepath.Join(dir, "socket"), ""
	if os.Geteuid() == 0 {
		user = "user root;"
	}
	configuration := fmt.Sprintf(`%s daemon off; worker_processes 2; pid pid; events {}
		http { access_log off; client_body_temp_path t; proxy_temp_path t; fastcgi_temp_path t; uwsgi_temp_path t; scgi_temp_path t;
			server { listen unix:%s; location / { return 200 "$pid"; } } }`, user, socket)
	recorder := start(t, "record", "-o", path, "--", nginx, "-p", dir, "-e", "stderr", "-c", writeFile(t, []byte(configuration)))
	client := http.Client{Transport: &http.Transport{DisableKeepAlives: true, DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, "unix", socket)
	}}}
	var workers []string
	testenv.Eventually(t, "nginx has answered", func() bool {
		if response, err := client.Get("http://localhost/"); err == nil {
			pid, _ := io.ReadAll(response.Body)
			must(t, response.Body.Close())
			workers = append(workers, string(pid))
		}
		return len(workers) == 5
	})
	must(t, recorder.Signal(unix.SIGTERM))
	finish(t, recorder, 0)
	if list := partLines(t, path, `\*  1 `); len(list) != 3 {
		t.Fatalf("the parts are %q", list)
	}
	trace := finish(t, start(t, "trace", "--from", path, "--part", "all", "-b", "ngx_http_process_request"), 0)
	var traced []string
	for _, hit := range regexp.MustCompile(`(?m)^ *[\d.]+ +(\d+) .* ngx_http_process_request`).FindAllStringSubmatch(trace, -1) {
		traced = append(traced, hit[1])
	}
	if !slices.Equal(traced, workers) {
		t.Errorf("the requests were served by %v, and the trace has %v", workers, traced)
	}
}
