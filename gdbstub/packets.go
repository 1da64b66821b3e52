package gdbstub

import (
	"strings"

	"github.com/backstep-dev/backstep/gdbstub/internal/wire"
)

// need picks out the ability that a packet or a feature depends on. Nil needs none.
type need func(*Abilities) bool

func (n need) metBy(abilities *Abilities) bool { return n == nil || n(abilities) }

func breakpoints(a *Abilities) bool { return a.Breakpoints != nil }
func events(a *Abilities) bool      { return a.Events != nil }
func nonStop(a *Abilities) bool     { return a.NonStop != nil }
func reverser(a *Abilities) bool    { return a.Reverser != nil }
func processes(a *Abilities) bool   { return a.Processes != nil }
func inspector(a *Abilities) bool   { return a.Inspector != nil }
func locals(a *Abilities) bool      { return a.Locals != nil }
func files(a *Abilities) bool       { return a.Host != nil || a.Archive != nil }
func host(a *Abilities) bool        { return a.Host != nil }

// handler answers a packet by writing to session.out. Writing nothing means OK.
type handler struct {
	needs need
	run   func(*session, *wire.Args) error
}

var handlers = map[string]handler{
	"qSupported":      {nil, (*session).negotiate},
	"QStartNoAckMode": {nil, (*session).startNoAckMode},
	"qXfer":           {nil, (*session).transfer},
	"qRcmd":           {nil, (*session).monitor},
	"vFile":           {files, (*session).hostIO},

	"H":                {nil, (*session).selectThread},
	"T":                {nil, (*session).checkThread},
	"qC":               {nil, (*session).currentThread},
	"qfThreadInfo":     {nil, (*session).firstThreads},
	"qsThreadInfo":     {nil, (*session).moreThreads},
	"qThreadExtraInfo": {inspector, (*session).threadName},
	"qSymbol":          {locals, (*session).symbol},
	"qGetTLSAddr":      {locals, (*session).localAddress},

	"g":       {nil, (*session).readRegisters},
	"G":       {nil, (*session).writeRegisters},
	"p":       {nil, (*session).readRegister},
	"P":       {nil, (*session).writeRegister},
	"m":       {nil, (*session).readHex},
	"x":       {nil, (*session).readBinary},
	"M":       {nil, (*session).writeHex},
	"X":       {nil, (*session).writeBinary},
	"qCRC":    {nil, (*session).memoryCRC},
	"qSearch": {nil, (*session).searchMemory},

	"?":            {nil, (*session).whyStopped},
	"c":            {nil, legacyResume(false, false)},
	"C":            {nil, legacyResume(false, true)},
	"s":            {nil, legacyResume(true, false)},
	"S":            {nil, legacyResume(true, true)},
	"vCont?":       {nil, (*session).listActions},
	"vCont":        {nil, (*session).resumeThreads},
	"vCtrlC":       {nil, (*session).interruptByPacket},
	"bs":           {reverser, reverse(true)},
	"bc":           {reverser, reverse(false)},
	"Qbtrace":      {branchTracer, (*session).switchBranchTrace},
	"Qbtrace-conf": {branchTracer, (*session).configureBranchTrace},
	"QNonStop":     {nonStop, (*session).setNonStop},
	"vStopped":     {nonStop, (*session).nextQueuedStop},
	"Z":            {breakpoints, (*session).insertPoint},
	"z":            {breakpoints, (*session).removePoint},

	"QPassSignals":    {events, (*session).passSignals},
	"QProgramSignals": {events, (*session).programSignals},
	"QCatchSyscalls":  {events, (*session).catchSyscalls},
	"QThreadOptions":  {events, (*session).setThreadOptions},
	"QThreadEvents":   {events, (*session).threadEvents},

	"!":                      {processes, (*session).enterExtendedMode},
	"vRun":                   {processes, (*session).run},
	"R":                      {processes, (*session).restart},
	"vAttach":                {processes, (*session).attach},
	"qAttached":              {processes, (*session).wasAttached},
	"D":                      {processes, (*session).detach},
	"vKill":                  {processes, (*session).kill},
	"k":                      {processes, (*session).killAll},
	"qExecAndArgs":           {processes, (*session).describeProgram},
	"QEnvironmentHexEncoded": {processes, (*session).setVariable},
	"QEnvironmentUnset":      {processes, (*session).unsetVariable},
	"QEnvironmentReset":      {processes, (*session).resetEnvironment},
	"QSetWorkingDir":         {processes, (*session).setDirectory},
	"QStartupWithShell":      {processes, (*session).setShell},
	"QDisableRandomization":  {processes, (*session).setRandomization},

	"QEnableErrorStrings":   {nil, (*session).enableErrorStrings},
	"qHostInfo":             {nil, (*session).hostInfo},
	"qProcessInfo":          {nil, (*session).processInfo},
	"qThreadStopInfo":       {nil, (*session).threadStopInfo},
	"qShlibInfoAddr":        {inspector, (*session).librariesSlot},
	"qMemoryRegionInfo":     {inspector, (*session).memoryRegion},
	"QSaveRegisterState":    {nil, (*session).saveRegisters},
	"QRestoreRegisterState": {nil, (*session).restoreRegisters},

	"QTinit":         {breakpoints, (*session).clearExperiment},
	"QTDP":           {breakpoints, (*session).defineTracepoint},
	"QTDPsrc":        {breakpoints, (*session).defineSource},
	"QTDV":           {breakpoints, (*session).defineVariable},
	"QTro":           {breakpoints, (*session).defineReadOnly},
	"QTEnable":       {breakpoints, enableTracepoint(true)},
	"QTDisable":      {breakpoints, enableTracepoint(false)},
	"QTBuffer":       {breakpoints, (*session).configureBuffer},
	"QTDisconnected": {breakpoints, (*session).setDisconnected},
	"QTNotes":        {breakpoints, (*session).setNotes},
	"QTStart":        {breakpoints, (*session).startTracing},
	"QTStop":         {breakpoints, (*session).stopTracing},
	"QTFrame":        {breakpoints, (*session).selectFrame},
	"qTStatus":       {breakpoints, (*session).traceStatus},
	"qTP":            {breakpoints, (*session).tracepointStatus},
	"qTV":            {breakpoints, (*session).variableValue},
	"qTBuffer":       {breakpoints, (*session).readTraceBuffer},
	"qTfP":           {breakpoints, (*session).uploadTracepoints},
	"qTsP":           {breakpoints, (*session).uploadMore},
	"qTfV":           {breakpoints, (*session).uploadVariables},
	"qTsV":           {breakpoints, (*session).uploadMore},
}

// allowedWhileRunning are the packets that are in place while an all-stop client waits for a stop.
var allowedWhileRunning = map[string]bool{"k": true, "vKill": true, "vCtrlC": true}

var features = []struct {
	needs need
	names string
}{
	{nil, "QStartNoAckMode+;multiprocess+;qXfer:features:read+;qXfer:threads:read+;vContSupported+;no-resumed+;" +
		"binary-upload+;error-message+;exec-events+"},
	{breakpoints, "swbreak+;hwbreak+;ConditionalBreakpoints+;BreakpointCommands+;ConditionalTracepoints+;" +
		"TraceStateVariables+;TracepointSource+;DisconnectedTracing+;EnableDisableTracepoints+;InstallInTrace+;" +
		"QTBuffer:size+;tracenz+;qXfer:traceframe-info:read+"},
	{events, "QPassSignals+;QProgramSignals+;QCatchSyscalls+;QThreadEvents+;QThreadOptions=3"},
	{nonStop, "QNonStop+"},
	{reverser, "ReverseStep+;ReverseContinue+"},
	{processes, "fork-events+;vfork-events+;QStartupWithShell+;QDisableRandomization+;QSetWorkingDir+;" +
		"QEnvironmentHexEncoded+;QEnvironmentUnset+;QEnvironmentReset+"},
	{inspector, "qXfer:exec-file:read+;qXfer:auxv:read+;qXfer:libraries-svr4:read+;qXfer:siginfo:read+;qXfer:siginfo:write+"},
	{host, "qXfer:osdata:read+"},
}

// dialect is what a client has said that it understands.
type dialect struct {
	multiprocess, swbreak, hwbreak, noResumed bool
	forkEvents, vforkEvents, execEvents       bool
	xml, errorMessages, singleArgument        bool
	lldb, errorStrings, bareBinary            bool
}

func (s *session) negotiate(args *wire.Args) error {
	c := &s.client
	flags := map[string]*bool{
		"multiprocess+": &c.multiprocess, "swbreak+": &c.swbreak, "hwbreak+": &c.hwbreak, "no-resumed+": &c.noResumed,
		"fork-events+": &c.forkEvents, "vfork-events+": &c.vforkEvents, "exec-events+": &c.execEvents,
		"error-message+": &c.errorMessages, "single-inf-arg+": &c.singleArgument,
	}
	for _, flag := range flags { // on a serial line, this may be another client
		*flag = false
	}
	c.xml = false
	args.Accept(":")
	for offer := range strings.SplitSeq(args.Rest(), ";") {
		if flag := flags[offer]; flag != nil {
			*flag = true
		}
		c.xml = c.xml || strings.HasPrefix(offer, "xmlRegisters=")
	}
	s.out.Printf("PacketSize=%x", wire.MaxPacket)
	for _, group := range features {
		for name := range strings.SplitSeq(group.names, ";") {
			if group.needs.metBy(s.target.Abilities()) && !s.disabled(strings.TrimSuffix(name, "+")) {
				s.out.Text(";").Text(name)
			}
		}
	}
	if c.xml && branchTracer(s.target.Abilities()) { // a gdb that cannot read the configuration would hang up
		s.out.Text(";Qbtrace:pt+;Qbtrace:off+;Qbtrace-conf:pt:size+;qXfer:btrace:read+;qXfer:btrace-conf:read+")
	}
	if c.singleArgument {
		s.out.Text(";single-inf-arg+")
	}
	s.policy.ClaimTraps = c.swbreak
	return s.applyPolicy()
}

func (s *session) startNoAckMode(args *wire.Args) error {
	if err := args.End(); err != nil {
		return err
	}
	s.conn.NoAck = true
	return nil
}

// parseFlag parses the argument of a packet that turns something on or off.
func parseFlag(args *wire.Args, flag *bool) error {
	value := args.Expect(":").Flag()
	err := args.End()
	if err == nil {
		*flag = value
	}
	return err
}
