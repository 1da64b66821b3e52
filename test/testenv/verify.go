package testenv

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
)

// Verify fails the test unless `backstep verify` passes a recording. A part that the recorder
// itself has declared untrue may be in it.
func Verify(t testing.TB, path string) {
	t.Helper()
	output, err := exec.Command(Backstep(t), "verify", path).CombinedOutput()
	declared := strings.Count(string(output), "FAILED: that part cannot be replayed truly")
	if err != nil && (declared == 0 || declared < strings.Count(string(output), "FAILED: ")) {
		t.Errorf("backstep verify: %v\n%s", err, output)
	}
}

// wroteRecording is what `backstep record` says of a file that it has closed.
var wroteRecording = regexp.MustCompile("`backstep debug --from '?([^`']+)'?` replays it")

// VerifyMentioned verifies each recording that a command, which ran in dir, says that it wrote.
// It passes over those that the test has removed, or that lie in another mount namespace.
func VerifyMentioned(t testing.TB, dir, output string) {
	t.Helper()
	if _, measures := t.(*testing.B); measures || t.Failed() {
		return
	}
	for _, match := range wroteRecording.FindAllStringSubmatch(output, -1) {
		path := match[1]
		if !filepath.IsAbs(path) {
			path = filepath.Join(dir, path)
		}
		if info, err := os.Stat(path); err == nil && info.Mode().IsRegular() {
			Verify(t, path)
		}
	}
}
