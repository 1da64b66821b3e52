//go:build amd64

package space_test

import (
	"bytes"
	"math"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/backstep-dev/backstep/recorder/full/internal/space"
)

func newFiles(t *testing.T, room uint64) *space.Files {
	files := &space.Files{Room: room}
	t.Cleanup(func() { files.DropUnusedSince(math.MaxUint64) })
	return files
}

// write gives a file contents, and a time that tells this version from others.
func write(t *testing.T, path, text string, version int64) {
	t.Helper()
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	if err := os.Chtimes(path, time.Time{}, time.Unix(version, 0)); err != nil {
		t.Fatal(err)
	}
}

func add(t *testing.T, files *space.Files, path string) *space.File {
	t.Helper()
	handle, err := space.Open(path)
	if err != nil {
		t.Fatal(err)
	}
	file, err := files.Add(handle, path)
	if err != nil {
		t.Fatal(err)
	}
	return file
}

func addNew(t *testing.T, files *space.Files, text string) *space.File {
	t.Helper()
	path := filepath.Join(t.TempDir(), "mapped")
	write(t, path, text, 1)
	return add(t, files, path)
}

func contents(file *space.File, offset, size uint64) (string, error) {
	var all []byte
	err := file.Contents(offset, size, func(at uint64, data []byte) error {
		all = append(all[:at], data...)
		return nil
	})
	return string(all), err
}

func TestACopyOutlastsAChange(t *testing.T) {
	files := newFiles(t, 100)
	first := addNew(t, files, "first")
	if again := add(t, files, first.Name); again != first || first.Check() {
		t.Fatal("a file that has not changed counts as another version")
	}
	write(t, first.Name, "other", 2)
	if !first.Check() || first.Check() || !first.Changed() {
		t.Error("a change is not reported exactly once")
	}
	if text, err := contents(first, 0, 100); text != "first" || err != nil || first.Lost() || first.Intact() {
		t.Errorf("the copy has %q (%v); lost: %v, intact: %v", text, err, first.Lost(), first.Intact())
	}
	second := add(t, files, first.Name)
	if text, _ := contents(second, 0, 100); text != "other" || second.ID == first.ID || files.Get(second.ID) != second {
		t.Errorf("the second version has %q and id %d", text, second.ID)
	}
}

func TestATouchedFileIsIntact(t *testing.T) {
	file := addNew(t, newFiles(t, 100), "same")
	write(t, file.Name, "same", 2)
	if !file.Check() || !file.Intact() {
		t.Errorf("changed: %v, intact: %v", file.Changed(), file.Intact())
	}
	write(t, file.Name, "same and more", 3)
	if file.Intact() {
		t.Error("a file that has grown is intact")
	}
}

func TestAFileBeyondTheRoomIsLostWhenItChanges(t *testing.T) {
	files := newFiles(t, 8)
	kept, large := addNew(t, files, "small"), addNew(t, files, "large")
	if !kept.Kept() || large.Kept() || files.Size() != 5 {
		t.Fatalf("kept: %v and %v, in %d bytes", kept.Kept(), large.Kept(), files.Size())
	}
	write(t, large.Name, "other", 2)
	if text, err := contents(large, 0, 100); err == nil {
		t.Errorf("the contents are given as %q", text)
	}
	if !large.Check() || !large.Lost() {
		t.Error("the file is not lost")
	}
}

func TestUnlinkingIsNoChange(t *testing.T) {
	file := addNew(t, newFiles(t, 0), "text")
	if err := os.Remove(file.Name); err != nil {
		t.Fatal(err)
	}
	if text, err := contents(file, 0, 100); text != "text" || err != nil || file.Check() {
		t.Errorf("got %q (%v); changed: %v", text, err, file.Changed())
	}
}

func TestAReleasedFileIsKnownAgainOnlyByItsContents(t *testing.T) {
	files := newFiles(t, 100)
	first := addNew(t, files, "first")
	first.Release()
	if add(t, files, first.Name) != first {
		t.Error("a file that has not changed counts as another version")
	}
	first.Release()
	write(t, first.Name, "other", 1) // the inode, size and time are the same
	if second := add(t, files, first.Name); second == first || second.ContentID() == first.ContentID() {
		t.Error("other contents count as the same")
	}
	if text, err := contents(first, 0, 100); text != "first" || err != nil {
		t.Errorf("the copy has %q (%v)", text, err)
	}
}

func TestAWriterCountsAsAChange(t *testing.T) {
	file := addNew(t, newFiles(t, 100), "text")
	reader, err := space.Open(file.Name)
	if err != nil {
		t.Fatal(err)
	}
	defer reader.Close()
	if _, known := reader.OpenForWriting(); !known {
		t.Skip("this file system grants no leases")
	}
	for range 10 { // from then on it waits for an open
		if file.Differs() {
			t.Fatal("a file that nobody writes is taken to differ")
		}
	}
	writer, err := os.OpenFile(file.Name, os.O_RDWR, 0)
	if err != nil {
		t.Fatal(err)
	}
	defer writer.Close() //nolint:errcheck // nothing is written
	if !file.Differs() {
		t.Error("a file that is open for writing is taken to be the same")
	}
	file.System = true
	if file.Differs() {
		t.Error("a system file is taken to differ before it has been written")
	}
}

func TestContentsAreTheSameFromEverySource(t *testing.T) {
	data := make([]byte, 2<<20+123)
	_, _ = rand.NewChaCha8([32]byte{}).Read(data) // never fails
	text, size := string(data), uint64(len(data))
	var stored space.Files
	stored.AddStored(7, "stored", bytes.NewReader(data), int64(size))
	for source, file := range map[string]*space.File{
		"a copy": addNew(t, newFiles(t, size), text), "the disk": addNew(t, newFiles(t, 0), text), "a recording": stored.Get(7),
	} {
		for _, part := range [][2]uint64{{0, size}, {4096, 1<<20 + 1}, {size - 10, 4096}, {size + 4096, 4096}} {
			offset, length := part[0], part[1]
			want := text[min(offset, size):min(offset+length, size)]
			if got, err := contents(file, offset, length); got != want || err != nil {
				t.Errorf("from %s, %d bytes at %d are wrong (%v)", source, length, offset, err)
			}
		}
	}
}

func TestDroppingAFileFreesItsRoom(t *testing.T) {
	files := newFiles(t, 10)
	old, recent := addNew(t, files, "old"), addNew(t, files, "recent")
	old.LastUse, recent.LastUse = 4, 5
	files.DropUnusedSince(5)
	if files.Get(old.ID) != nil || files.Get(recent.ID) != recent {
		t.Fatal("the wrong files are left")
	}
	if next := addNew(t, files, strings.Repeat("x", 4)); !next.Kept() || next.ID <= recent.ID {
		t.Errorf("the next file has id %d; kept: %v", next.ID, next.Kept())
	}
}
