package procfs

import (
	"errors"
	"os"
	"sync"

	"golang.org/x/sys/unix"
)

// spare is a descriptor held back for reading a memory map. Undoing our changes to a process
// needs its map, and must work when descriptors have run out.
var spare struct {
	sync.Mutex
	file *os.File
}

func readWithSpare(name string) ([]byte, error) {
	spare.Lock()
	defer spare.Unlock()
	text, err := os.ReadFile(name)
	if errors.Is(err, unix.EMFILE) && spare.file != nil {
		_, spare.file = spare.file.Close(), nil // nothing was written
		text, err = os.ReadFile(name)
	}
	if spare.file == nil {
		spare.file, _ = os.Open("/") // or at the next call
	}
	return text, err
}
