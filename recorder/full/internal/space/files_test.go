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
	if again := add(t, files, first.Name); again != first || first.Check(false) {
		t.Fatal("a file that has not changed counts as another version")
	}
	write(t, first.Name, "other", 2)
	if !first.Check(false) || first.Check(false) || !first.Changed() {
		t.Error("a change is not reported exactly once")
	}
	if text, err := contents(first, 0, 100); text != "first" || err != nil || first.Lost() {
		t.Errorf("the copy has %q (%v); lost: %v", text, err, first.Lost())
	}
	second := add(t, files, first.Name)
	if text, _ := contents(second, 0, 100); text != "other" || second.ID == first.ID || files.Get(second.ID) != second {
		t.Errorf("the second version has %q and id %d", text, second.ID)
	}
}

func TestOnlyOtherContentsAreAChange(t *testing.T) {
	file := addNew(t, newFiles(t, 100), "same")
	file.System = true
	write(t, file.Name, "same", 2)
	if file.Check(false) || file.Differs() {
		t.Error("a file that has only been touched has changed")
	}
	write(t, file.Name, "same and more", 3)
	changed := file.Check(false)
	if from, to := file.Difference(); !changed || from != 4 || to != 13 {
		t.Errorf("after an append, changed: %v, from %d to %d", changed, from, to)
	}
	file = addNew(t, newFiles(t, 100), "same")
	write(t, file.Name, "size", 1)
	if !file.Check(true) {
		t.Error("other contents of the same size and time are no change")
	}
}

func TestVersionsShareWhatIsTheSame(t *testing.T) {
	files := newFiles(t, 8<<20)
	text := strings.Repeat("x", 3<<20)
	path := addNew(t, files, text).Name
	var last *space.File
	for version := range int64(10) {
		text += "more"
		write(t, path, text, version+2)
		last = add(t, files, path)
	}
	last.LastUse = 1
	files.DropUnusedSince(1)
	if got, err := contents(last, 0, 4<<20); got != text || err != nil || !last.Kept() || files.Size() > 4<<20 {
		t.Errorf("the last version has %d bytes (%v); kept: %v, in %d bytes", len(got), err, last.Kept(), files.Size())
	}
}

func TestAReleasedFileBeyondTheRoomIsFoundByItsName(t *testing.T) {
	file := addNew(t, newFiles(t, 0), "text")
	file.Release(file.Name)
	if text, err := contents(file, 0, 100); text != "text" || err != nil || file.Unverified() {
		t.Errorf("got %q (%v); unverified: %v", text, err, file.Unverified())
	}
	write(t, file.Name, "text and more", 2)
	if text, err := contents(file, 0, 100); text != "text" || err != nil || !file.Unverified() {
		t.Errorf("after an append, got %q (%v); unverified: %v", text, err, file.Unverified())
	}
	write(t, file.Name, "else", 3)
	if text, err := contents(file, 0, 100); err == nil {
		t.Errorf("the contents are given as %q", text)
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
	if !large.Check(false) || !large.Lost() {
		t.Error("the file is not lost")
	}
}

func TestUnlinkingIsNoChange(t *testing.T) {
	file := addNew(t, newFiles(t, 0), "text")
	if err := os.Remove(file.Name); err != nil {
		t.Fatal(err)
	}
	if text, err := contents(file, 0, 100); text != "text" || err != nil || file.Check(false) {
		t.Errorf("got %q (%v); changed: %v", text, err, file.Changed())
	}
}

func TestAReleasedFileIsKnownAgainOnlyByItsContents(t *testing.T) {
	files := newFiles(t, 100)
	first := addNew(t, files, "first")
	first.Release(first.Name)
	if add(t, files, first.Name) != first {
		t.Error("a file that has not changed counts as another version")
	}
	first.Release(first.Name)
	write(t, first.Name, "other", 1) // the inode, size and time are the same
	if second := add(t, files, first.Name); second == first {
		t.Error("other contents count as the same")
	}
	if text, err := contents(first, 0, 100); text != "first" || err != nil {
		t.Errorf("the copy has %q (%v)", text, err)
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

func TestHistoriesShareACopyUntilTheFileChanges(t *testing.T) {
	shared, path := &space.SharedCopies{Histories: 2}, filepath.Join(t.TempDir(), "mapped")
	join := func() *space.Files {
		files := newFiles(t, 1<<20)
		files.Shared = shared
		return files
	}
	write(t, path, "first", 1)
	one, other := join(), join()
	first, same := add(t, one, path), add(t, other, path)
	write(t, path, "later", 1)
	later := add(t, join(), path)
	if first.CopyID() != same.CopyID() || first.CopyID() == later.CopyID() {
		t.Errorf("the copies are %d, %d and %d", first.CopyID(), same.CopyID(), later.CopyID())
	}
	one.DropUnusedSince(math.MaxUint64)
	for file, want := range map[*space.File]string{same: "first", later: "later"} {
		if got, err := contents(file, 0, 5); got != want || err != nil {
			t.Errorf("got %q and %v, want %q", got, err, want)
		}
	}
	other.DropUnusedSince(math.MaxUint64)
	if size := other.Size(); size != uint64(len("later"))/2 {
		t.Errorf("a share is %d bytes", size)
	}
}
