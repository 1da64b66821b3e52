package restart

import (
	"os"
	"testing"

	"github.com/backstep-dev/backstep/ptrace"
	"github.com/backstep-dev/backstep/test/testenv"
)

func TestWatchesShareOneBudget(t *testing.T) {
	var watches []*Sleeps
	for range 100 {
		watches = append(watches, Watch(ptrace.TID(os.Getpid())))
	}
	testenv.Eventually(t, "each looks less often", func() bool { return interval() >= 5*shortestInterval })
	for _, watch := range watches {
		watch.Close()
	}
	testenv.Eventually(t, "their share is given back", func() bool { return watchedThreads.Load() == 0 })
}
