package kafka

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"net/url"
	"strconv"
	"strings"
)

// parseURL returns the addresses in a cluster's URL. Its errors quote nothing
// that could be a password.
func parseURL(raw string) ([]string, error) {
	list := strings.TrimSpace(raw)
	if strings.ContainsAny(list, "@?#") {
		return nil, errors.New("it takes no user, password or options")
	}
	if scheme, rest, ok := strings.Cut(list, "://"); ok {
		if !strings.EqualFold(scheme, "kafka") {
			return nil, fmt.Errorf("the scheme %q is not supported", scheme)
		}
		list = rest
	}

	var seeds []string
	for entry := range strings.SplitSeq(strings.TrimRight(list, "/,"), ",") {
		entry = strings.TrimSpace(entry)
		address, err := url.Parse("kafka://" + entry)
		if err != nil || address.Hostname() == "" || address.Path != "" {
			return nil, fmt.Errorf("address %d is not host:port", len(seeds)+1)
		}
		port := cmp.Or(address.Port(), "9092")
		if n, err := strconv.ParseUint(port, 10, 16); err != nil || n == 0 {
			return nil, fmt.Errorf("the port of address %d is not from 1 to 65535", len(seeds)+1)
		}
		seeds = append(seeds, net.JoinHostPort(address.Hostname(), port))
	}
	return seeds, nil
}
