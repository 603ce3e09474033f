// Package address reads broker URLs. Its errors quote nothing that could be a password.
package address

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"net"
	"net/url"
	"slices"
	"strconv"
	"strings"
)

// List returns the addresses in scheme://host:port,host:port, or in the bare list.
func List(raw, scheme, defaultPort string) ([]string, error) {
	list := strings.TrimSpace(raw)
	if strings.ContainsAny(list, "@?#") {
		return nil, errors.New("it takes no user, password or options")
	}
	if given, rest, ok := strings.Cut(list, "://"); ok {
		if !strings.EqualFold(given, scheme) {
			return nil, fmt.Errorf("the scheme %q is not supported", given)
		}
		list = rest
	}

	var addrs []string
	// RocketMQ's own settings separate addresses with semicolons.
	for entry := range strings.SplitSeq(strings.TrimRight(strings.ReplaceAll(list, ";", ","), "/,"), ",") {
		address, err := url.Parse(scheme + "://" + strings.TrimSpace(entry))
		if err != nil || address.Hostname() == "" || address.Path != "" {
			return nil, fmt.Errorf("address %d is not host:port", len(addrs)+1)
		}
		port := cmp.Or(address.Port(), defaultPort)
		if !validPort(port) {
			return nil, fmt.Errorf("the port of address %d is not from 1 to 65535", len(addrs)+1)
		}
		addrs = append(addrs, net.JoinHostPort(address.Hostname(), port))
	}
	return addrs, nil
}

func validPort(port string) bool {
	n, err := strconv.ParseUint(port, 10, 16)
	return err == nil && n > 0
}

// One reads the URL of one server. It must have one of schemes, and no option but those given.
func One(raw string, schemes, options []string) (*url.URL, error) {
	u, err := url.Parse(strings.TrimSpace(raw))
	if err != nil || strings.Contains(u.Path+u.RawQuery, "@") || u.Fragment != "" {
		return nil, errors.New("it takes one host, and a user or password must have @ : / ? # % and spaces percent-encoded")
	}
	given, err := url.ParseQuery(u.RawQuery)
	switch {
	case !slices.Contains(schemes, u.Scheme):
		return nil, fmt.Errorf("it must start with %s://", strings.Join(schemes, ":// or "))
	case u.Hostname() == "" || strings.Contains(u.Host, ","):
		return nil, errors.New("it takes one host")
	case u.Port() != "" && !validPort(u.Port()):
		return nil, errors.New("the port is not from 1 to 65535")
	case err != nil:
		return nil, errors.New("its options are not name=value&name=value")
	}
	for _, name := range slices.Sorted(maps.Keys(given)) {
		if !slices.Contains(options, name) {
			return nil, fmt.Errorf("it has no option %q (it has %s)", name, cmp.Or(strings.Join(options, ", "), "none"))
		} else if len(given[name]) > 1 || given.Get(name) == "" {
			return nil, fmt.Errorf("the option %s needs one value", name)
		}
	}
	return u, nil
}
