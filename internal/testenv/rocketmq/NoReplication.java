package onceward;

import org.apache.rocketmq.store.ha.DefaultHAService;

/** Keeps a test's broker from listening for replicas, which it would do on every interface. */
public final class NoReplication extends DefaultHAService {
  @Override
  public void start() {}

  @Override
  public void shutdown() {}
}
