package recorder

import (
	"crypto/sha256"
	"io"

	"github.com/backstep-dev/backstep/debuginfo/symbols"
)

// Sources says how a recording keeps the source files of the user's own code.
type Sources string

// The values of --sources.
const (
	EmbedSources Sources = "embed"
	HashSources  Sources = "hash"
)

// SourcesChoices lists them.
var SourcesChoices = []Sources{EmbedSources, HashSources}

// The largest companions that are kept, and the most that one program's sources may take.
const (
	MaxSource     = 64 << 20
	MaxAllSources = 2 << 30
	MaxDebugFile  = 16 << 30
)

// Companion is a source or a debug file that a recording has kept for a mapped file.
type Companion struct {
	symbols.Companion
	Size int64
	Hash [sha256.Size]byte
	// Newer says that it had been modified since the mapped file was, and so may not be what that was built from.
	Newer bool
	// Contents are nil if only the hash was kept.
	Contents *io.SectionReader
}

// Binary is a mapped file that has companions.
type Binary struct {
	// Inode is the part's number for it.
	Inode      uint64
	Name       string
	Contents   *io.SectionReader
	Companions []Companion
}
