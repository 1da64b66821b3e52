package trace

import "github.com/backstep-dev/backstep/trace/report"

// eventPool saves the allocations of a recording's hits, which come by the million.
type eventPool struct {
	spare []*report.Event
	// written has batches that the output has done with.
	written chan []*report.Event
}

// next returns an empty event, which is the same one until take is called.
func (p *eventPool) next() *report.Event {
	if len(p.spare) == 0 {
		p.refill()
	}
	e := p.spare[0]
	values := e.Values[:0]
	*e = report.Event{}
	e.Values = values
	return e
}

func (p *eventPool) take() *report.Event {
	e := p.spare[0]
	p.spare = p.spare[1:]
	return e
}

func (p *eventPool) refill() {
	select {
	case p.spare = <-p.written:
	default:
		fresh := make([]report.Event, 64)
		p.spare = make([]*report.Event, len(fresh))
		for i := range fresh {
			p.spare[i] = &fresh[i]
		}
	}
}
