//go:build amd64

package library

import (
	"crypto/rand"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/cpu"
	"golang.org/x/sys/unix"

	"github.com/backstep-dev/backstep/recorder/full/internal/codecache"
)

// maxOnDisk bounds the directory. The files that were used least lately go first.
const maxOnDisk = 512 << 20

// directory has a file for each key: what Encode gives, and then its checksum. It holds code that
// will be run, so it is used only if nobody but the user can write it.
type directory struct {
	once sync.Once
	path string // empty if there can be none
	// translator tells this build of backstep, on this kind of processor, from any other.
	translator string
}

const sumSize = 4

// suffix ends the name of every file of ours. The directory may be a link to one that has the user's files too.
const suffix = ".backstep-code"

var castagnoli = sync.OnceValue(func() *crc32.Table { return crc32.MakeTable(crc32.Castagnoli) })

func (d *directory) find() {
	cache, err := os.UserCacheDir()
	var binary syscall.Stat_t
	if err == nil && syscall.Stat("/proc/self/exe", &binary) == nil {
		d.path = filepath.Join(cache, "backstep", "translations")
		d.translator = fmt.Sprint(binary.Dev, binary.Ino, binary.Size, binary.Ctim, cpu.X86)
	}
}

func isOwn(info fs.FileInfo) bool { return int(info.Sys().(*syscall.Stat_t).Uid) == os.Geteuid() }

func isPrivate(info fs.FileInfo) bool { return isOwn(info) && info.Mode().Perm()&0o022 == 0 }

// open returns nil if the directory is missing, or not to be trusted.
func (d *directory) open() *os.Root {
	d.once.Do(d.find)
	root, err := os.OpenRoot(d.path)
	if err != nil {
		return nil
	}
	if info, err := root.Stat("."); err != nil || !isPrivate(info) {
		_ = root.Close()
		return nil
	}
	return root
}

// create makes nothing in another user's home, as it would under sudo.
func (d *directory) create() {
	d.once.Do(d.find)
	for above := d.path; filepath.IsAbs(above) && above != "/"; above = filepath.Dir(above) {
		if info, err := os.Stat(above); err == nil {
			if isOwn(info) || info.Mode().Perm()&0o002 != 0 {
				_ = os.MkdirAll(d.path, 0o700) // then it does not open
			}
			return
		}
	}
}

func (d *directory) name(k key) string {
	return fmt.Sprintf("%x%s", sha256.Sum256(fmt.Appendf(nil, "%q %+v", d.translator, k)), suffix)
}

// checksum covers the name too, so that a file cannot stand in for another.
func checksum(name string, pieces ...[]byte) uint32 {
	sum := crc32.Checksum([]byte(name), castagnoli())
	for _, piece := range pieces {
		sum = crc32.Update(sum, castagnoli(), piece)
	}
	return sum
}

// read returns nil unless it has a sound file.
func (d *directory) read(k key) *codecache.Translations {
	root := d.open()
	if root == nil {
		return nil
	}
	defer func() { _ = root.Close() }()
	name := d.name(k)
	data := readPrivate(root, name)
	end := len(data) - sumSize
	if end < 0 || checksum(name, data[:end]) != binary.LittleEndian.Uint32(data[end:]) {
		return nil
	}
	_ = root.Chtimes(name, time.Now(), time.Now())              // only orders the trimming
	translations, _ := codecache.DecodeTranslations(data[:end]) // nil after an error
	return translations
}

// readPrivate makes a copy. A mapping would be quicker, but to overwrite the file would then crash the recorder.
func readPrivate(root *os.Root, name string) []byte {
	file, err := root.OpenFile(name, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return nil
	}
	defer func() { _ = file.Close() }()
	info, err := file.Stat()
	if err != nil || !info.Mode().IsRegular() || !isPrivate(info) || info.Size() > maxHeld {
		return nil
	}
	data := make([]byte, info.Size())
	_ = unix.Madvise(data, unix.MADV_HUGEPAGE) // only saves page faults
	n, _ := io.ReadFull(file, data)            // a part fails its checksum
	return data[:n]
}

// write replaces a file at one stroke, so that another run can be reading it. It takes nil to remove it.
func (d *directory) write(k key, translations *codecache.Translations) {
	d.create()
	root := d.open()
	if root == nil {
		return
	}
	defer func() { _ = root.Close() }()
	name, temporary := d.name(k), rand.Text()+suffix
	if translations == nil || !d.hasRoom(translations.Size()) {
		_ = root.Remove(name) // it may not be there
		return
	}
	file, err := root.OpenFile(temporary, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return
	}
	pieces := translations.Encode()
	for _, piece := range append(pieces, binary.LittleEndian.AppendUint32(nil, checksum(name, pieces...))) {
		if err == nil {
			_, err = file.Write(piece)
		}
	}
	if errors.Join(err, file.Close()) != nil || root.Rename(temporary, name) != nil {
		_ = root.Remove(temporary) // else trim will
	}
}

// hasRoom leaves a disk that is nearly full to the user, and keeps within any limit on a file's size.
func (d *directory) hasRoom(size int) bool {
	var disk syscall.Statfs_t
	var limit syscall.Rlimit
	if syscall.Statfs(d.path, &disk) != nil || syscall.Getrlimit(syscall.RLIMIT_FSIZE, &limit) != nil {
		return false
	}
	return disk.Bavail*uint64(disk.Bsize) > 2*maxOnDisk && limit.Cur > 2*uint64(size)
}

func (d *directory) trim() {
	root := d.open()
	if root == nil {
		return
	}
	defer func() { _ = root.Close() }()
	entries, _ := fs.ReadDir(root.FS(), ".") // those that it could list
	var files []fs.FileInfo
	for _, entry := range entries {
		if info, err := entry.Info(); err == nil && strings.HasSuffix(info.Name(), suffix) {
			files = append(files, info)
		}
	}
	slices.SortFunc(files, func(a, b fs.FileInfo) int { return b.ModTime().Compare(a.ModTime()) })
	size := int64(0)
	for _, file := range files {
		size += file.Size()
		if size > maxOnDisk {
			_ = root.Remove(file.Name()) // another run may have
		}
	}
}
