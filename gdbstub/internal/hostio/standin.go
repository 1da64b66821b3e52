package hostio

import "golang.org/x/sys/unix"

// StandIn is shown in place of a file. With neither field, there is no such file.
type StandIn struct {
	Contents []byte
	// Link is where it leads, if it is a symbolic link.
	Link string
}

// StandIns returns false for a path that has none.
type StandIns func(path string) (StandIn, bool)

func (find StandIns) lookUp(c call) (StandIn, bool) {
	if find == nil || c.path == "" {
		return StandIn{}, false
	}
	standIn, found := find(c.path)
	if standIn.Link != "" && c.operation != "readlink" { // the file that it leads to is real
		return StandIn{}, false
	}
	return standIn, found
}

// answer performs an operation on a stand-in's path. open gives the client a descriptor for the contents.
func (s StandIn) answer(c call, open func(contents []byte) (result, error)) (result, error) {
	switch {
	case s.Link != "":
		return withData([]byte(s.Link), nil)
	case s.Contents == nil:
		return result{}, unix.ENOENT
	case c.operation == "readlink":
		return result{}, unix.EINVAL
	case c.operation == "unlink" || c.flags != 0:
		return result{}, unix.EROFS
	case c.operation == "open":
		return open(s.Contents)
	}
	return encodeStat(&unix.Stat_t{Mode: unix.S_IFREG | 0o444, Nlink: 1, Size: int64(len(s.Contents))})
}
