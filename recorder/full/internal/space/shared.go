//go:build amd64

package space

// CopyID names a copy among the SharedCopies, or is 0.
type CopyID uint64

// SharedCopies lets the histories of a tree have one copy of a file between them. Its last copy of each
// file stays, for as long as there is room, since a program that has been run is often run again.
type SharedCopies struct {
	// Histories is how many take a share of its size.
	Histories int

	latest map[Inode]*sharedCopy
	lastID CopyID
	size   uint64
}

type sharedCopy struct {
	id     CopyID
	chunks fileCopy
	stamp  stamp
	racy   bool
	users  int
}

// take returns a copy of a file, or nil if there is no room for one.
func (s *SharedCopies) take(file *File, room uint64) (*sharedCopy, error) {
	known := s.latest[file.Inode]
	if known != nil && known.has(file) {
		known.users++
		return known, nil
	}
	if s.size+file.size > room {
		s.DropUnused()
	}
	var earlier fileCopy
	known = s.latest[file.Inode]
	if known != nil {
		earlier = known.chunks
	}
	chunks, taken, err := copyOf(file, earlier, room-min(room, s.size))
	if chunks == nil {
		return nil, err
	}
	if s.latest == nil {
		s.latest = map[Inode]*sharedCopy{}
	}
	s.lastID++
	s.size += taken
	s.latest[file.Inode] = &sharedCopy{id: s.lastID, chunks: chunks, stamp: file.stamp, racy: file.racy, users: 1}
	if known != nil && known.users == 0 {
		s.size -= known.chunks.free()
	}
	return s.latest[file.Inode], nil
}

// has goes by the stamp alone only for a file of the system, since a store through a mapping need not change that.
func (c *sharedCopy) has(file *File) bool {
	return c.stamp == file.stamp && (!c.racy && IsSystemFile(file.Name) || c.chunks.equals(file.original, file.size))
}

func (s *SharedCopies) giveBack(file *File) {
	file.shared.users--
	if file.shared.users == 0 && s.latest[file.Inode] != file.shared {
		s.size -= file.shared.chunks.free()
	}
	if s.Histories == 0 { // a ring's history outlasts its tree
		s.DropUnused()
	}
}

// DropUnused frees the copies that no history has.
func (s *SharedCopies) DropUnused() {
	for inode, c := range s.latest {
		if c.users == 0 {
			s.size -= c.chunks.free()
			delete(s.latest, inode)
		}
	}
}

// CopyID is the same for files of any history that have one copy.
func (f *File) CopyID() CopyID {
	if f.shared == nil {
		return 0
	}
	return f.shared.id
}
