package symbols

import (
	"os"
	"syscall"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/linux/procfs"
	"github.com/backstep-dev/backstep/ptrace"
)

// ReadReported is Read for mappings that perf has reported, of a process that may have moved on or ended since.
func (l *Library) ReadReported(tid ptrace.TID, maps []procfs.Mapping, executable string, memory arch.Memory) (*Space, error) {
	var gone []fileID
	defer func() {
		for _, id := range gone { // another process may yet show them
			delete(l.files, id)
		}
	}()
	return l.read(maps, executable, memory, func(m procfs.Mapping, _ bool) *File {
		file := openByName(m)
		if file == nil {
			file = openMapped(tid, m, false)
		}
		if file == nil {
			gone = append(gone, fileID{device: m.Device, inode: m.Inode})
		}
		return file
	})
}

func openByName(m procfs.Mapping) *File {
	if info, err := os.Stat(m.Path); err != nil || info.Sys().(*syscall.Stat_t).Ino != m.Inode {
		return nil
	}
	opened := OpenRegular(m.Path)
	if opened == nil {
		return nil
	}
	file, err := NewFile(m.Path, opened)
	if err != nil {
		_ = opened.Close()
	}
	return file
}
