package redisstream

import (
	"net"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/onceward/onceward/broker"
	"github.com/onceward/onceward/broker/brokertest"
	"github.com/onceward/onceward/internal/testenv"
)

type levels = map[string]broker.Level

func inspect(t *testing.T, url string, topics ...string) broker.Inspection {
	t.Helper()
	found, err := open(t, url).Inspect(t.Context(), topics)
	require.NoError(t, err)
	return found
}

func TestInspectReadsTheServersSettings(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		settings map[string]string
		want     levels
	}{
		{nil, nil},
		{map[string]string{"appendonly": "no"}, levels{"appendonly is no": broker.Risk}},
		{map[string]string{"appendfsync": "everysec", "no-appendfsync-on-rewrite": "yes"}, levels{"is everysec": broker.Risk, "on-rewrite is yes": broker.Risk}},
		{map[string]string{"maxmemory-policy": "allkeys-lru"}, nil},
		{map[string]string{"maxmemory-policy": "allkeys-lru", "maxmemory": "1gb"}, levels{"allkeys-lru": broker.Risk}},
		{map[string]string{"maxmemory-policy": "volatile-lru", "maxmemory": "1gb"}, nil},
		{map[string]string{"maxmemory": "1"}, levels{"over its maxmemory": broker.Fault}},
	} {
		server := testenv.OwnRedis(t, testenv.Options{Settings: c.settings})
		brokertest.RequireConcerns(t, inspect(t, server.URL).Concerns, c.want)
	}
}

func TestInspectCountsReplicas(t *testing.T) {
	t.Parallel()
	options := testenv.Options{Local: true, Settings: map[string]string{"repl-diskless-sync-delay": "0"}} // containers could not reach each other
	primary, replica := testenv.OwnRedis(t, options), testenv.OwnRedis(t, options)
	host, port, err := net.SplitHostPort(primary.Client.Options().Addr)
	require.NoError(t, err)
	require.NoError(t, replica.Client.Do(t.Context(), "REPLICAOF", host, port).Err())
	testenv.Eventually(t, "one replica is enough", func() bool { return len(inspect(t, primary.URL+"?replicas=1").Concerns) == 0 })
	brokertest.RequireConcerns(t, inspect(t, primary.URL).Concerns, levels{"waits for none": broker.Risk})
	brokertest.RequireConcerns(t, inspect(t, primary.URL+"?replicas=2").Concerns, levels{"has 1 online": broker.Fault})
	testenv.Eventually(t, "the replica has loaded", func() bool {
		return replica.Client.InfoMap(t.Context()).Item("Replication", "master_link_status") == "up"
	})
	brokertest.RequireConcerns(t, inspect(t, replica.URL).Concerns, levels{"is a replica": broker.Fault})
}

func TestInspectLooksAtStreams(t *testing.T) {
	t.Parallel()
	sound, expiring, other := newScene(t, 1), newScene(t, 1), testenv.Name("topic")
	sound.do("EXPIRE", expiring.topic, 3600)
	sound.do("SET", other, "text")
	url := testenv.SharedRedis(t).URL
	found := inspect(t, url+"?retention=90m", sound.topic, expiring.topic, other, "missing")
	brokertest.RequireConcerns(t, found.Concerns, levels{"set to expire": broker.Risk, "not a stream": broker.Fault})
	require.Equal(t, map[string]broker.Keeping{sound.topic: {Retention: 90 * time.Minute}, expiring.topic: {Retention: 90 * time.Minute}}, found.Topics)
	require.Negative(t, inspect(t, url+"?retention=forever", sound.topic).Topics[sound.topic].Retention)
}

func TestLookingNeedsNoRightToWrite(t *testing.T) {
	t.Parallel()
	s, user := newScene(t, 5), testenv.Name("user")
	s.give(3, 2)
	s.do("ACL", "SETUSER", user, "on", ">secret", "~"+s.topic, "~onceward:*", "+@read", "+@connection", "+info")
	url := strings.Replace(testenv.SharedRedis(t).URL, "//", "//"+user+":secret@", 1)
	s.b = open(t, url)
	require.EqualValues(t, 5, s.lag(broker.Position{}))
	require.Equal(t, []int{2, 4, 5}, brokertest.Unread(t, s.b, "billing", s.topic, nil))
	brokertest.RequireConcerns(t, inspect(t, url, s.topic, "forbidden").Concerns, levels{"appendfsync cannot be read": broker.Unknown, "may not use": broker.Fault})

	s.do("ACL", "SETUSER", user, "-info")
	brokertest.RequireConcerns(t, inspect(t, url+"?replicas=1").Concerns, levels{"appendfsync cannot be read": broker.Unknown, "INFO is forbidden": broker.Unknown})
	_, err := open(t, strings.Replace(url, "secret", "wrong", 1)).Inspect(t.Context(), nil)
	require.ErrorContains(t, err, "WRONGPASS")
}
