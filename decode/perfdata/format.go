package perfdata

import (
	"encoding/binary"

	"github.com/backstep-dev/backstep/arch"
)

var order = binary.LittleEndian

const (
	magic          = "PERFILE2"
	pipeHeaderSize = 16
	fileHeaderSize = 104
	recordHeader   = 8
	sectionSize    = 16
	attrSize       = 112
	buildIDSize    = 20
)

// Types of record. Those from 64 up are the perf tool's own.
const (
	recordMmap          = 1
	recordLost          = 2
	recordComm          = 3
	recordFork          = 7
	recordSample        = 9
	recordMmap2         = 10
	recordAux           = 11
	recordItraceStart   = 12
	recordSwitch        = 14
	recordSwitchCPUWide = 15
	recordTextPoke      = 20
	recordAttr          = 64
	recordTracingData   = 66
	recordBuildID       = 67
	recordAuxtraceInfo  = 70
	recordAuxtrace      = 71
	recordEventUpdate   = 78
	recordFeature       = 80
	recordCompressed    = 81
	recordCompressed2   = 83
)

// Bits of a record's misc field.
const (
	miscKernel      = 1
	miscUser        = 2
	miscData        = 1 << 13 // of a mapping
	miscExec        = 1 << 13 // of a name
	miscOut         = 1 << 13 // of a switch
	miscBuildID     = 1 << 14
	miscBuildIDSize = 1 << 15
)

// Bits of a mapping's protection.
const protRead, protWrite, protExecute = 1, 2, 4

// Sections that follow the records. The last two are backstep's, far above those that perf reads.
const (
	featureBuildID   = 2
	featureArch      = 6
	featureCPUID     = 9
	featureEventDesc = 12
	featureKallsyms  = 254
	featureCode      = 255
)

// Bits of sample_type, and of an attribute's flags.
const (
	sampleIP         = 1 << 0
	sampleTID        = 1 << 1
	sampleTime       = 1 << 2
	sampleAddr       = 1 << 3
	sampleID         = 1 << 6
	sampleCPU        = 1 << 7
	sampleStreamID   = 1 << 9
	sampleIdentifier = 1 << 16

	flagExcludeKernel = 1 << 5
	flagSampleIDAll   = 1 << 18
)

// The words of an AUXTRACE_INFO record for Intel PT.
const (
	infoPMUType = iota
	infoTimeShift
	infoTimeMult
	infoTimeZero
	infoHasTimeZero
	infoTSCBit
	infoNoRetCompBit
	infoHasSwitches
	infoSnapshot
	infoPerCPU
	infoMTCBit
	infoMTCPeriodBits
	infoTSCTicks
	infoCrystalTicks
	infoCYCBit
	infoNominalRatio
	infoFilterLength
	infoWords

	auxtraceIntelPT = 1
)

// Bits of the PT event's config.
const (
	configCYC       = 1 << 1
	configMTC       = 1 << 9
	configTSC       = 1 << 10
	configNoRetComp = 1 << 11
	configMTCShift  = 14
)

// A cursor reads fields. Past the end it gives zeros and remembers that.
type cursor struct {
	rest  []byte
	short bool
}

func (c *cursor) bytes(n uint64) []byte {
	if n > uint64(len(c.rest)) {
		c.rest, c.short = nil, true
		return nil
	}
	taken := c.rest[:n:n]
	c.rest = c.rest[n:]
	return taken
}

func (c *cursor) u16() uint16 { return uint16(arch.Word(c.bytes(2))) }
func (c *cursor) u32() uint32 { return uint32(arch.Word(c.bytes(4))) }
func (c *cursor) u64() uint64 { return arch.Word(c.bytes(8)) }
func (c *cursor) id() ID      { return ID(c.u32()) }

// text reads a string that has its length before it.
func (c *cursor) text() string { return arch.CString(c.bytes(uint64(c.u32()))) }

// A builder writes fields.
type builder []byte

func (b builder) u32(values ...uint32) builder {
	for _, v := range values {
		b = order.AppendUint32(b, v)
	}
	return b
}

func (b builder) u64(values ...uint64) builder {
	for _, v := range values {
		b = order.AppendUint64(b, v)
	}
	return b
}

func (b builder) ids(first, second ID) builder { return b.u32(uint32(first), uint32(second)) }

func padding(size int) []byte { return make([]byte, -size&7) }

func (b builder) cString(text string) builder {
	return append(append(append(b, text...), 0), padding(len(text)+1)...)
}

func (b builder) text(text string) builder {
	padded := builder(nil).cString(text)
	return append(b.u32(uint32(len(padded))), padded...)
}
