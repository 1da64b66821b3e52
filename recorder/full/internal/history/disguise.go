//go:build amd64

package history

import (
	"encoding/binary"
	"errors"
	"math"
	"os"
	"slices"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/backstep-dev/backstep/recorder/full/internal/codecache"
	"github.com/backstep-dev/backstep/recorder/full/internal/cpu"
	"github.com/backstep-dev/backstep/recorder/full/internal/space"
)

// memoryMap is the kernel's struct prctl_mm_map. Replay has no use for the bounds that it sets.
type memoryMap struct {
	CodeStart, CodeEnd uint64
	// Others are the bounds of the data, heap, stack, arguments and environment.
	Others   [9]uint64
	Auxv     uint64
	AuxvSize uint32
	Exe      uint32
}

// disguiseData is what the requests of Disguise point to.
type disguiseData struct {
	Bare, WithExe memoryMap
	Name, OwnExe  [16]byte
}

const memoryMapSize = 104

// Executable is what a clone still has of the program's executable.
type Executable struct {
	// Mappings are all that it has. They lose their written pages.
	Mappings []space.Mapping
}

// KeepsProgram reports whether Disguise has found that Linux will not change a clone's executable.
func (cs *Clones) KeepsProgram() bool { return cs.keepsProgram }

// Disguise keeps pidof, pgrep and killall from taking a clone for the program: it empties its
// command line and, where Linux allows, changes its executable. For that, the executable's mappings
// are made anew. A nil program leaves the executable alone. After an error the clone is useless.
func (cs *Clones) Disguise(c *Clone, program *Executable) error {
	const newExeFD, programFD = 0, 1 // it has no other
	var data disguiseData
	room := cs.Arena.Scratch(uint64(binary.Size(data)))
	at := uint64(room.Start)
	data.Bare = memoryMap{CodeStart: at, CodeEnd: at + 1, Others: [...]uint64{at, at, at, at, at, at, at, at, at}, Exe: math.MaxUint32}
	data.WithExe = data.Bare
	data.WithExe.Exe = newExeFD
	copy(data.Name[:], cloneName)
	copy(data.OwnExe[:], "/proc/self/exe")
	_, _ = binary.Encode(cs.Arena.Cache.Bytes(room), binary.NativeEndian, &data) // it fits
	setMap := func(n uint64) codecache.Request {
		return cpu.Request(unix.SYS_PRCTL, unix.PR_SET_MM, unix.PR_SET_MM_MAP, at+n*memoryMapSize, memoryMapSize)
	}
	name := at + 2*memoryMapSize
	first := []codecache.Request{setMap(0)}
	if program != nil {
		first = append(first, cpu.Request(unix.SYS_MEMFD_CREATE, name))
	}
	if program != nil && len(program.Mappings) > 0 {
		first = append(first, cpu.Request(unix.SYS_OPEN, name+uint64(len(data.Name)), unix.O_RDONLY))
	}
	if _, err := c.Inject(cs.Arena.Cache, first); err != nil || program == nil {
		return err
	}

	var unmap, change, remap []codecache.Request
	if cpu.Failure(first...) == nil {
		for _, m := range program.Mappings {
			unmap = append(unmap, cpu.Request(unix.SYS_MUNMAP, uint64(m.Start), m.Len()))
			remap = append(remap, cpu.Request(unix.SYS_MMAP, uint64(m.Start), m.Len(), uint64(m.Prot), unix.MAP_FIXED|unix.MAP_PRIVATE, programFD, m.Offset))
		}
		if needsNamespace() {
			unmap = append(unmap, cpu.Request(unix.SYS_UNSHARE, unix.CLONE_NEWUSER))
		}
		change = append(change, setMap(1))
	}
	second := slices.Concat(unmap, change, remap, []codecache.Request{cpu.Request(unix.SYS_CLOSE, programFD), cpu.Request(unix.SYS_CLOSE, newExeFD)})
	_, err := c.Inject(cs.Arena.Cache, second)
	cs.keepsProgram = len(change) == 0 || second[len(unmap)].Result != 0
	return errors.Join(err, cpu.Failure(second[len(unmap)+len(change):][:len(remap)]...))
}

// needsNamespace reports whether a clone is to get the capability to change its executable from a
// user namespace of its own. It does not where a policy might kill it for asking, or log that.
var needsNamespace = sync.OnceValue(func() bool {
	seccomp, _ := unix.PrctlRetInt(unix.PR_GET_SECCOMP, 0, 0, 0, 0)                        // fails without seccomp
	restricted, _ := os.ReadFile("/proc/sys/kernel/apparmor_restrict_unprivileged_userns") // only Ubuntu has it
	return os.Geteuid() != 0 && seccomp == 0 && string(restricted) != "1\n"
})
