package pt

const (
	tscBits       = 56
	tmaBits       = 16
	cycleFraction = 8 // binary places of timer.cycleTicks
)

// A timer estimates the TSC from timing packets (the manual's "Estimating TSC within Intel PT").
type timer struct {
	now uint64 // 0 until the first TSC packet

	base    uint64 // the TSC at the last TSC packet or tick of the crystal clock
	crystal uint32 // that tick
	known   uint8  // how many low bits of crystal are known; 0 before TMA
	spare   uint64 // the remainder of scaling crystal ticks

	cycleTicks uint64 // TSC ticks in a core cycle
	cycles     uint64 // since the last MTC
	measuring  bool   // cycles has counted since an MTC with no loss or change of frequency
}

// fullTSC completes the low bits of a TSC with the high bits that bring it closest to near.
func fullTSC(low, near uint64) uint64 {
	if near == 0 {
		return low
	}
	const unused = 64 - tscBits
	return near + uint64(int64((low-near)<<unused)>>unused)
}

// update takes any packet, and reports whether it was one about time.
func (t *timer) update(p *Packet, c *Config) bool {
	switch p.Kind {
	case TSC:
		t.now = fullTSC(p.Payload, c.NearTSC)
		t.base, t.known, t.measuring = t.now, 0, false
	case TMA:
		if t.now != 0 && t.known == 0 {
			t.base -= p.Payload >> 24 & 0x1ff
			t.crystal, t.known, t.spare = uint32(p.Payload&0xffff), tmaBits, 0
		}
	case MTC:
		t.tick(uint32(p.Payload), c)
	case CYC:
		t.cycles += p.Payload
		if t.now != 0 {
			t.now += p.Payload * t.cycleTicks >> cycleFraction
		}
	case CBR:
		if ratio := p.Payload & 0xff; ratio != 0 && c.NominalRatio != 0 {
			t.cycleTicks = uint64(c.NominalRatio) << cycleFraction / ratio
		}
		t.measuring = false
	case PSB, OVF: // either may follow lost timing packets (SKL168)
		t.measuring = false
		return false
	default:
		return false
	}
	return true
}

// tick applies an MTC, which holds 8 bits of the crystal clock. Two in a row also measure a core cycle.
func (t *timer) tick(payload uint32, c *Config) {
	if t.known == 0 || c.CrystalTicks == 0 {
		return
	}
	period := c.MTCPeriod & 15
	crystal := payload << period
	elapsed := (crystal - t.crystal) & (1<<min(t.known, period+8) - 1)
	scaled := uint64(elapsed)*uint64(c.TSCTicks) + t.spare
	ticks := scaled / uint64(c.CrystalTicks)
	if t.measuring && t.cycles != 0 {
		t.cycleTicks = ticks << cycleFraction / t.cycles
	}
	t.base += ticks
	t.now, t.spare = t.base, scaled%uint64(c.CrystalTicks)
	t.crystal, t.known = crystal, period+8
	t.cycles, t.measuring = 0, true
}
