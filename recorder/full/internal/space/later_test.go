//go:build amd64

package space

import (
	"bytes"
	"os"
	"path/filepath"
	"testing"
	"time"
)

// addLibrary keeps a file as if it were a large library of the system's. rewritten has its time change once it has been examined.
func addLibrary(t *testing.T, contents []byte, rewritten bool) *File {
	t.Helper()
	path := filepath.Join(t.TempDir(), "library")
	if err := os.WriteFile(path, contents, 0o600); err != nil {
		t.Fatal(err)
	}
	handle, err := Open(path)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(handle.Close)
	files := &Files{Room: 64 << 20}
	file, err := files.examine(handle, "/usr/lib/library")
	file.racy = false
	if err == nil && rewritten {
		err = os.Chtimes(path, time.Time{}, time.Unix(1, 0))
	}
	if err == nil {
		err = files.copy(file)
	}
	if err != nil {
		t.Fatal(err)
	}
	return file
}

func TestALoanOutlastsItsCopy(t *testing.T) {
	want := bytes.Repeat([]byte("0123456"), 200_000)
	file := addLibrary(t, want, false)
	loans := file.Lend(1 << 20)
	file.copied.free()
	var got []byte
	for _, loan := range loans {
		loan.Read(func(data []byte, err error) {
			if err != nil {
				t.Error(err)
			}
			got = append(got, data...)
		})
	}
	if !bytes.Equal(got, want) {
		t.Errorf("%d loans gave %d bytes, which are not the file's %d", len(loans), len(got), len(want))
	}
}

func TestALibraryThatIsRewrittenWhileItIsCopiedIsLost(t *testing.T) {
	file := addLibrary(t, make([]byte, 1<<20), true)
	defer file.copied.free()
	if !file.Check(false) || !file.Lost() {
		t.Error("it does not count as lost")
	}
	if file.Contents(0, 1, func(uint64, []byte) error { return nil }) == nil {
		t.Error("its contents can be read")
	}
}
