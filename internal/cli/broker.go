package cli

import (
	"fmt"

	redislog "github.com/redis/go-redis/v9/logging"

	"github.com/onceward/onceward/broker"
	"github.com/onceward/onceward/broker/connect"
)

type brokerFlag struct {
	Broker     string `help:"Broker URL: kafka://, amqp://, redis://, redis+pubsub:// or rocketmq://. With TLS: kafka+tls://, amqps://, rediss://, rediss+pubsub:// or rocketmq+tls://." placeholder:"URL" required:""`
	BrokerFile string `help:"A file that holds --broker." placeholder:"PATH"`
}

func (f brokerFlag) open(env *environment) (broker.Broker, error) {
	redislog.Disable() // it would repeat errors as plain text among the JSON
	opened, err := connect.Open(f.Broker, env.log)
	if err != nil {
		return nil, usageError{fmt.Errorf("--broker: %w", err)}
	}
	return opened, nil
}

// optionalBrokerFlag is for a command that does without what the broker knows.
type optionalBrokerFlag struct {
	Broker     string `help:"Broker URL, to ask that too." placeholder:"URL"`
	BrokerFile string `help:"A file that holds --broker." placeholder:"PATH"`
}

// open returns nil if the flag was not given.
func (f optionalBrokerFlag) open(env *environment) (broker.Broker, error) {
	if f.Broker == "" {
		return nil, nil
	}
	return brokerFlag(f).open(env)
}
