package recorder

// Replayer is a history that can jump anywhere, but can watch only while it runs forwards.
// H describes a hit: a breakpoint, a watched access, or anything else worth stopping at.
type Replayer[H any] interface {
	// Seek moves to the first position at or after goal.
	Seek(goal Position) error
	// Scan runs towards end, and passes on in order each hit after where it began, up to end. It may
	// give up once it has looked at more than effort candidates, and returns where it stands.
	Scan(end Position, effort int, found func(Position, H)) (Position, error)
	// CheckpointBefore returns the latest position before p that Seek reaches without running.
	CheckpointBefore(p Position) (Position, bool)
}

// initialEffort is about as many traps as cost the same as a Seek.
const initialEffort = 64

// Found is the result of a search.
type Found[H any] struct {
	At  Position
	Hit H
}

// LastHit returns the last hit from floor up to, but not including, end; or nil.
// It leaves the Replayer anywhere.
func LastHit[H any](r Replayer[H], floor, end Position) (*Found[H], error) {
	for floor.Before(end) {
		start, ok := r.CheckpointBefore(end)
		if !ok || start.Before(floor) {
			start = floor
		}
		if found, err := lastHitIn(r, start, end, initialEffort); found != nil || err != nil {
			return found, err
		}
		end = start
	}
	return nil, nil
}

// lastHitIn scans one segment. Where candidates are dense, visiting all would take a trap
// each, so it turns to the end of the segment and looks at ever longer pieces from there.
func lastHitIn[H any](r Replayer[H], start, end Position, effort int) (last *Found[H], err error) {
	if err := r.Seek(start); err != nil {
		return nil, err
	}
	note := func(at Position, hit H) { last = &Found[H]{at, hit} }
	reached, err := r.Scan(end, effort, note)
	width := max(reached.Tick-start.Tick, 1)
	for err == nil && reached.Before(end) && end.Tick-reached.Tick <= 2*width {
		reached, err = r.Scan(end, effort, note)
	}
	for width = width/2 + 1; err == nil && reached.Before(end); width, effort = 2*width, 2*effort {
		piece := reached
		if end.Tick-reached.Tick > width {
			piece = Position{Tick: end.Tick - width}
		}
		if found, err := lastHitIn(r, piece, end, effort); found != nil || err != nil {
			return found, err
		}
		end = piece
	}
	return last, err
}
