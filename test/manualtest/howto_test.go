package manualtest

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/backstep-dev/backstep/test/testenv"
)

func TestHowTo(t *testing.T) {
	pages, _ := filepath.Glob("../../docs/howto/*.md")
	if len(pages) == 0 {
		t.Fatal("found no pages")
	}
	for _, page := range pages {
		text, err := os.ReadFile(page)
		testenv.Must(t, err)
		sessions := parseSessions(string(text))
		if len(sessions) == 0 {
			t.Errorf("%s has no session", page)
		}
		for _, s := range sessions {
			t.Run(strings.TrimSuffix(filepath.Base(page), ".md")+"/"+s.heading, func(t *testing.T) {
				t.Parallel()
				requireTools(t, s)
				shell := startShell(t)
				for _, step := range s.steps {
					shell.perform(step)
				}
			})
		}
	}
}

// tools lists what a command needs if it has some text, besides Go, gdb and the shell's usual tools.
var tools = []struct{ text, tool, debianPackage string }{
	{"gcc ", "gcc", "gcc"},
	{"cmake -", "cmake", "cmake"},
	{"cmake -", "make", "make"},
	{"cargo test", "cargo", "cargo"},
	{"curl ", "curl", "curl"},
	{"pgrep ", "pgrep", "procps"},
	{"container.sh", "bwrap", "bubblewrap"},
}

func requireTools(t *testing.T, s session) {
	testenv.GDB(t)
	for _, step := range s.steps {
		for _, need := range tools {
			if strings.Contains(step.command, need.text) {
				testenv.Tool(t, need.tool, need.debianPackage)
			}
		}
		if strings.Contains(step.command, " -p ") {
			testenv.AttachToAny(t)
		}
		if strings.Contains(step.command, "container.sh") {
			requireContainers(t)
		}
	}
}

func requireContainers(t *testing.T) {
	output, err := exec.Command("bwrap", "--unshare-all", "--ro-bind", "/", "/", "--proc", "/proc", "true").CombinedOutput()
	if err != nil {
		testenv.Unavailable(t, "cannot make a container: %v: %s", err, output)
	}
}

// shell is an interactive bash, which may be running gdb.
type shell struct {
	t      *testing.T
	screen *testenv.Screen
	// prompt is the one that it waits at, and output what the last command printed.
	prompt, output string
}

var (
	// The shell's prompt has the last command's status.
	anyPrompt = regexp.MustCompile(`<<(\d+)>>|\(gdb\) `)
	// A progress bar is drawn over itself, and then erased.
	escapeCode = regexp.MustCompile(`(\r[^\r\n]*%)+\r\x1b\[K|\r|\x1b\[[0-9;?]*[a-zA-Z]`)
)

func startShell(t *testing.T) *shell {
	dir, config := t.TempDir(), t.TempDir()
	testenv.Must(t, os.CopyFS(dir+"/examples", os.DirFS("../../examples")))
	testenv.Must(t, os.Mkdir(config+"/gdb", 0o755))
	testenv.Must(t, os.WriteFile(config+"/gdb/gdbinit", []byte("set width 0\nset height 0\nset confirm off\nset debug-file-directory\n"), 0o644))
	bash := exec.Command("env", "--default-signal=HUP", "bash", "--norc", "--noediting", "-i") // even under nohup
	bash.Dir = dir
	bash.Env = append(os.Environ(), "PS1=<<$?>>", "PROMPT_COMMAND=", "HISTFILE=", "TERM=dumb", "LC_ALL=C", "DEBUGINFOD_URLS=", "RUST_BACKTRACE=0",
		"XDG_CONFIG_HOME="+config, "PATH="+filepath.Dir(testenv.Backstep(t))+":"+os.Getenv("PATH"))
	s := &shell{t: t, screen: testenv.StartOnTerminal(t, bash), prompt: shellPrompt}
	t.Cleanup(func() {
		// It passes this on to its jobs. It overlooks one that comes just before it reads a command.
		testenv.Eventually(t, "the shell ends", func() bool { return bash.Process.Signal(syscall.SIGHUP) != nil })
	})
	s.screen.Expect(anyPrompt.String())
	s.screen.Type("stty -echo; ulimit -c 0\n", anyPrompt.String())
	return s
}

func (s *shell) perform(step *step) {
	s.t.Helper()
	if step.prompt != s.prompt {
		s.t.Fatalf("%q is for the prompt %q, and this is %q", step.command, step.prompt, s.prompt)
	}
	if !strings.HasPrefix(step.command, "wait") { // a job may print before it is waited for
		s.output = ""
	}
	s.screen.Type(step.command+"\n", "")
	status := s.awaitPrompt()
	s.prompt = shellPrompt
	if status == "" {
		s.prompt = gdbPrompt
	}
	for strings.HasSuffix(step.command, "&") && firstMissing(step.shown, s.output) != "" {
		s.read(`\n`)
	}
	s.t.Logf("%s%s\n%s", step.prompt, step.command, s.output)
	if missing := firstMissing(step.shown, s.output); missing != "" {
		s.t.Fatalf("it did not print %q", missing)
	}
	if len(step.shown) == 0 && status != "" && status != "0" {
		s.t.Fatalf("its status was %s", status)
	}
}

// awaitPrompt returns the status that the prompt shows, or "" for gdb's. A search for a
// failing run has no fixed length, so a command gets longer for as long as it prints.
func (s *shell) awaitPrompt() (status string) {
	s.t.Helper()
	for deadline := time.Now().Add(5 * testenv.Patience); time.Now().Before(deadline); {
		if prompt := anyPrompt.FindStringSubmatch(s.read(anyPrompt.String() + `|\n`)); prompt != nil {
			return prompt[1]
		}
	}
	s.t.Fatalf("the command goes on, after printing:\n%s", s.output)
	return ""
}

// read adds to the output, up to a pattern.
func (s *shell) read(pattern string) string {
	s.t.Helper()
	text := escapeCode.ReplaceAllString(s.screen.Expect(pattern), "")
	s.output += anyPrompt.ReplaceAllString(text, "")
	return text
}
