package checker

import "github.com/google/uuid"

// History is what a run left behind, as seen from outside Onceward.
//
// A run has two phases. In the first, two messages cannot get through, and it
// ends when all else has. Then those two are mended and retried.
type History struct {
	// Ledger is the truth: the producer wrote each entry in the transaction of its message.
	Ledger []Entry `json:"ledger"`
	// Acknowledged and RolledBack hold the messages of transactions whose
	// outcome the writer learnt. The ledger settles the others, and asynchronous commits.
	Acknowledged []uuid.UUID `json:"acknowledged"`
	RolledBack   []uuid.UUID `json:"rolled_back"`

	// Topic holds every record, duplicates included.
	Topic []Message `json:"topic"`
	// Effects holds the handler's committed calls, each account's in the order that they happened.
	Effects []Effect `json:"effects"`
	// Balances holds the consumer's final balance of each account. All started at zero.
	Balances map[int]int64 `json:"balances"`

	// ParkedBeforeRepair is what was parked at the end of the first phase.
	ParkedBeforeRepair []Parked `json:"parked_before_repair"`
	// Charged holds the messages seen with attempts against them, whenever the parked lists were read.
	Charged     []Parked `json:"charged"`
	ParkedAtEnd []Parked `json:"parked_at_end"`

	// Privileges is what the databases had beyond an ordinary role on a stock server.
	Privileges Privileges `json:"privileges"`
}

// Message is one side of a transfer. Its key is the account.
type Message struct {
	ID      uuid.UUID `json:"id"`
	Account int       `json:"account"`
	Amount  int64     `json:"amount"`
}

// Entry is a committed message.
type Entry struct {
	Message
	// Version counts the account's entries from 1. It was taken under the
	// account's row lock, so it is commit order. The message does not carry it.
	Version int    `json:"version"`
	Defect  Defect `json:"defect,omitempty"`
}

// Defect is what the workload made wrong with a message.
type Defect string

// The handler fails a flaky message at its first attempts, and a poison one
// until the repair. The broker refuses an oversize one until the repair.
const (
	Healthy    Defect = ""
	FailsOnce  Defect = "fails once"
	FailsTwice Defect = "fails twice"
	Poison     Defect = "poison"
	Oversize   Defect = "oversize"
)

func (d Defect) needsRepair() bool { return d == Poison || d == Oversize }

// Effect is a message as the handler got it.
type Effect struct {
	Message
	Attempt     int  `json:"attempt"`
	AfterRepair bool `json:"after_repair,omitempty"`
}

// Parked is a line of the relay's or the consumer's parked --json.
type Parked struct {
	ID       uuid.UUID `json:"id"`
	Key      string    `json:"key"`
	State    string    `json:"state"`
	Attempts int       `json:"attempts"`
	Error    string    `json:"error"`
}

// Privileges lists names. The extension plpgsql, which every database has, is left out.
type Privileges struct {
	Superusers []string `json:"superusers"`
	Extensions []string `json:"extensions"`
	Slots      []string `json:"slots"`
}
