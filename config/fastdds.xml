<?xml version="1.0" encoding="UTF-8"?>
<!-- Fast DDS's shared-memory segment of 512 KB is smaller than one raw image or cloud, so many are lost or late.
     Set FASTRTPS_DEFAULT_PROFILES_FILE to this file for whatever publishes them: the node, and your camera drivers.
     It adds no network transport, so ROS's own settings still decide which machines are reached. -->
<profiles xmlns="http://www.eprosima.com/XMLSchemas/fastRTPS_Profiles">
  <transport_descriptors>
    <transport_descriptor>
      <transport_id>large_shared_memory</transport_id>
      <type>SHM</type>
      <segment_size>134217728</segment_size>
    </transport_descriptor>
  </transport_descriptors>
  <participant profile_name="fisheye3r" is_default_profile="true">
    <rtps>
      <userTransports>
        <transport_id>large_shared_memory</transport_id>
      </userTransports>
    </rtps>
  </participant>
</profiles>
