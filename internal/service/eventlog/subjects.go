package eventlog

import "strings"

// LogStream holds every decision, command and observation.
const LogStream = "GODEL_LOG"

const checkpointBucket = "GODEL_CHECKPOINTS"

// CheckpointStream has the checkpoints. Nothing is lost with it but time, and it is made again when needed.
const CheckpointStream = "OBJ_" + checkpointBucket

// stampedSubject is where the gateway publishes a request with its caller. No team's account
// imports it, so a caller that is named there can be believed.
func stampedSubject(team, verb string) string { return stampedPrefix + team + "." + verb }

const stampedPrefix, callerHeader = "godel.stamped.", "Godel-Caller"

// HeartbeatSubject is where the nodes of a cell say that they are alive.
func HeartbeatSubject(cell string) string { return "godel.heartbeat." + cell }

// LogSubjects matches the whole log.
const LogSubjects = "godel.log.>"

// A decision's subject ends in the node that it commands, so that a node reads only its own. Other
// cells read only those that concern every cell.
const noNode, severalNodes, everyCell, election = "_none", "_several", "_shared", "_elected"

// DecisionSubjects matches all that a cell's scheduler writes. The cell "*" matches every cell.
func DecisionSubjects(cell string) string { return decisionSubject(cell, "*") }

// CommandSubjects match the decisions that may hold a command for the node.
func CommandSubjects(cell, node string) []string {
	return []string{decisionSubject(cell, node), decisionSubject(cell, severalNodes), decisionSubject(cell, everyCell)}
}

// ObservationSubject is where a node reports. The node "*" matches all of the cell's.
func ObservationSubject(cell, node string) string { return logSubject(cell, "observation", node) }

// NodeFactSubject is where a node writes the facts that change no state.
func NodeFactSubject(cell, node string) string { return logSubject(cell, "fact", node) }

func payloadSubject(cell string) string { return logSubject(cell, "request", noNode) }

func decisionSubject(cell, node string) string { return logSubject(cell, "decision", node) }

func logSubject(cell, writer, node string) string {
	return strings.Join([]string{"godel.log", cell, writer, node}, ".")
}

func cellOf(subject string) string {
	cell, _, _ := strings.Cut(strings.TrimPrefix(subject, "godel.log."), ".")
	return cell
}

// SharedSubjects matches every cell's decisions that hold such events.
var SharedSubjects = decisionSubject("*", everyCell)
