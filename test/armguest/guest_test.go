package armguest

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/backstep-dev/backstep/test/testenv"
)

func TestMain(m *testing.M) { Main(m) }

func TestJobs(t *testing.T) {
	source := filepath.Join(t.TempDir(), "size.c")
	testenv.Must(t, os.WriteFile(source, []byte("int main(void) { return sizeof(long); }"), 0o600))
	Each(t, Kinds, func(t *testing.T, guest Guest) {
		want := map[bool]int{true: 4, false: 8}[guest.Is32Bit()]
		if status, output := guest.Run(t, "echo hi | "+guest.Bin+"/cat; "+guest.Put(t, guest.Compile(t, source))); status != want || output != "hi\n" {
			t.Errorf("got %d and %q, want %d", status, output, want)
		}
		job := guest.Start(t, "read -r line; echo got $line; exit 3")
		job.Send("this")
		job.Expect(fmt.Sprintf(`got this\n\n\[exit %d\]`, 3))
	})
}
